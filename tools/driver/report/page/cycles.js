// Modelled cycles by cause and by layer.

/** In the order of `npu::cause`. */
function causesOf(build) {
  const port = (index, colour) => ({
    colour,
    name: `${capital(build.ports[index])} bandwidth`,
    meaning: `The bus port AXI${index} is full`,
    advice: index === build.constantsPort && build.ports[index] !== 'SRAM'
      ? 'Fewer weights, a faster memory for them, or more SRAM for copies of them would help.'
      : 'Smaller feature maps, or a faster memory for them, would help.',
  });
  return [
    {
      colour: '#2459d6',
      name: 'MAC array',
      meaning: 'Multiplying, or decoding weights',
      advice: 'That is the NPU at work: it takes a smaller model or a larger NPU to go faster.'
    },
    {
      colour: '#5fb4ea',
      name: 'Output unit',
      meaning: 'Rescaling, tables, elementwise work',
      advice: 'It works by the element, so fewer elementwise layers or smaller tensors would help.'
    },
    port(0, '#0d9488'),
    port(1, '#f0a020'),
    {
      colour: '#8b4fd8',
      name: 'Memory latency',
      meaning: 'Blocks too small to hide it',
      advice: 'More SRAM allows larger stripes, and keeps more out of the slower memory.'
    },
    {
      colour: '#dd5a2c',
      name: 'Waiting for DMA',
      meaning: 'Weights or tables are yet to arrive',
      advice: 'Fewer weights, a faster memory for them, or SRAM to fetch them earlier would help.'
    },
    {
      colour: '#d6408f',
      name: 'Waiting for commands',
      meaning: 'They are yet to arrive',
      advice: 'The operations are many and small; more SRAM allows fewer, larger stripes.'
    },
    {
      colour: '#a3aebf',
      name: 'Start-up and drain',
      meaning: 'Between operations',
      advice: 'The operations are too small to keep the NPU busy; fewer, larger ones would help.'
    },
  ].map((cause, i) => ({...cause, cycles: sum(build.layers, layer => layer.causes[i])}));
}

const macUse = (build, {macs, cycles}) =>
  (macs > 0 ? percent(macs, cycles * build.macsPerCycle) : '–');
const mainCause = (causes, layer) => causes[layer.causes.indexOf(Math.max(...layer.causes))];

function cyclesFinding(build, causes, slowestFirst) {
  const main = most(causes, cause => cause.cycles);
  let [layers, cycles] = [0, 0];
  while (layers < slowestFirst.length && cycles < build.cycles / 2)
    cycles += slowestFirst[layers++].cycles;
  return el('p.finding', el('strong', main.name),
    ` sets the pace for ${percent(main.cycles, build.cycles)} of the cycles. `,
    `${main.advice} The slowest ${whole(layers)} of ${count(build.layers.length, 'layer')} `,
    `${layers === 1 ? 'takes' : 'take'} ${percent(cycles, build.cycles)} of the time.`);
}

function causeTable(build, causes) {
  const {root, add} =
    table([['', '28px'], ['Cause'], ['Cycles', '100px', 'number'], ['Share', '54px', 'number']]);
  const addRow = (icon, title, cycles, kind) =>
    add([icon, title, whole(cycles), percent(cycles, build.cycles)], kind);
  for (const cause of causes.filter(c => c.cycles > 0).sort((a, b) => b.cycles - a.cycles)) {
    addRow(
      swatch(cause.colour), el('span', {title: cause.meaning}, cause.name), cause.cycles, 'cause');
  }
  addRow('', 'Modelled in all', build.cycles, 'total');
  return el('div', el('div.tools', el('h4', 'What sets the pace')), root);
}

/** A column for each layer. If they outnumber the pixels, the slowest stands for several. */
function layerChart(build, causes, top) {
  const {layers} = build;
  const note = el('span.hint');
  let columns = [];
  let pitch = 1;
  const draw = plot => {
    const group = Math.ceil(layers.length / Math.max(plot.width, 1));
    columns = Array.from({length: Math.ceil(layers.length / group)},
      (_, i) => most(layers.slice(i * group, (i + 1) * group), layer => layer.cycles));
    pitch = plot.width / columns.length;
    note.textContent = group > 1 ? `Each column is the slowest of ${group} layers` : '';
    const y = plot.verticalAxis(Math.max(top, 1) * 1.03, compact);
    const margin = pitch < 4 ? 0 : Math.max(pitch * 0.12, (pitch - 48) / 2);
    columns.forEach((layer, i) => {
      let below = 0;
      layer.causes.forEach((cycles, cause) => {
        const [bottom, above] = [y(below), y(below += cycles)];
        if (bottom - above > 0.3)
          plot.fill(
            causes[cause].colour, i * pitch + margin, above, (i + 1) * pitch - margin, bottom);
      });
    });
    const numbers = ticks(1, layers.length, plot.width / 70, {least: 1});
    plot.horizontalAxis(numbers.map(number => [((number - 0.5) / group) * pitch, whole(number)]));
  };
  const describe = x => {
    const layer = columns[Math.floor(x / pitch)];
    if (!layer) return null;
    return [
      capital(layerTitle(layer)), shortName(layer.name, 80),
      `${whole(layer.cycles)} cycles, ${percent(layer.cycles, build.cycles)} of all`,
      `Main cause: ${mainCause(causes, layer).name}`
    ];
  };
  return el('div', el('div.tools', el('h4', 'Cycles of each layer, in order'), note),
    new Plot(230, 'Cycles of each layer, by cause', draw, describe).root);
}

function layerTable(build, causes, slowestFirst, top, narrow) {
  const layerCell = ({type, name, shape}) => {
    if (name && !narrow) return el('span.name', el('span.type', type), nameTag(name, 44));
    const details = name ? nameTag(name) : shape;
    return [el('span.name', {title: type}, type), narrow && el('small', details)];
  };
  const causeBar = layer => bar(layer.causes.map((cycles, i) => [cycles, causes[i].colour]), top);
  const columns = [
    ['#', '48px', 'number', layer => String(layer.number)],
    ['Layer', '', '', layerCell],
    !narrow &&
      ['Output', '124px', 'quiet', layer => el('span.name', {title: layer.shape}, layer.shape)],
    !narrow && ['Operations', '84px', 'number', layer => whole(layer.operations)],
    ['MAC use', '72px', 'number', layer => macUse(build, layer)],
    ['Cycles', '100px', 'number', layer => whole(layer.cycles)],
    ['Share', '56px', 'number', layer => percent(layer.cycles, build.cycles)],
    ['By cause', '19%', '', causeBar],
  ].filter(Boolean);

  const holder = el('div.layers');
  const filter = el('input', {
    type: 'search',
    placeholder: 'Filter by type or name',
    ariaLabel: 'Filter layers',
    oninput: list
  });
  let order = slowestFirst;
  function list() {
    const wanted = filter.value.toLowerCase();
    const layers =
      order.filter(layer => `${layer.type} ${layer.name}`.toLowerCase().includes(wanted));
    holder.replaceChildren(
      longTable(columns, layers, layer => columns.map(column => column[3](layer)), 10));
  }
  list();
  const sorting = choice(['Slowest', 'In order'], chosen => {
    order = chosen === 0 ? slowestFirst : build.layers;
    list();
  });
  return [el('div.tools.apart', el('h4', 'Layers'), filter, sorting), holder];
}

function cyclesSection({builds}) {
  const top = most(builds.flatMap(build => build.layers), layer => layer.cycles)?.cycles;
  return section('cycles', 'Where the time goes', perBuild(builds, build => {
    if (build.layers.length === 0) return el('p.finding', 'Nothing runs on the NPU.');
    const causes = causesOf(build);
    const slowestFirst = [...build.layers].sort((a, b) => b.cycles - a.cycles);
    return [
      cyclesFinding(build, causes, slowestFirst),
      el('div.split', layerChart(build, causes, top), causeTable(build, causes)),
      layerTable(build, causes, slowestFirst, top, builds.length > 1 || innerWidth < 1060),
    ];
  }));
}
