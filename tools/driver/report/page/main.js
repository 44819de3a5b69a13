// Reads the data that page.cpp wrote, and puts the page together.

const dimensions = shape => shape.replaceAll('x', '×');

/** Gives the rows' columns their names, and replaces indices by what they refer to. */
function unpack(build, index) {
  const layers = build.layers.map(
    ([type, name, shape, operations, macs, cycles, causes], i) =>
      ({number: i + 1, type, name, shape: dimensions(shape), operations, macs, cycles, causes}));
  const cpu = build.cpu.map(([type, name, reason, remedy]) => ({type, name, reason, remedy}));
  const steps = build.steps.map(
    ([layer, operator, cycles]) => ({layer: layers[layer], cpu: cpu[operator], cycles}));
  let shades = 0;
  const occupants = build.occupants.map(([kind, name, shape, ringRows, layer, firstUse]) => ({
    kind,
    name,
    shape: dimensions(shape),
    ringRows,
    layer: layers[layer],
    firstUse,
    shade: kind === 'staged' ? 0 : shades++,
    begin: Infinity,
    end: 0,
  }));
  const blockOf = ([which, begin, end, low, high]) => {
    const occupant = occupants[which];
    occupant.begin = Math.min(occupant.begin, begin);
    occupant.end = Math.max(occupant.end, end);
    return {occupant, begin, end, low, high};
  };
  const memories = build.memories.map(memory => ({
    ...memory,
    blocks: memory.blocks.map(blockOf),
    bounded: memory.name === (build.hasCache ? 'cache' : 'arena'),  // By `--arena-cache-size`.
  }));
  const contents = sum(Object.values(build.flash));
  return {
    ...build,
    letter: 'AB'[index],
    layers,
    cpu,
    steps,
    memories,
    flash: {...build.flash, structure: Math.max(build.file - contents, 0)},
    npuFlash: contents - build.flash.cpu,
    budget: memories.find(memory => memory.bounded)?.size ?? 0,
  };
}

function readPage() {
  const data = JSON.parse(document.getElementById('data').textContent);
  const builds = data.builds.map(unpack);
  // A cache may be of no size at all, but `--arena-cache-size` must be positive.
  const curve =
    data.curve.map(([sram, cycles, flash]) => ({sram, cycles, flash, flag: Math.max(sram, 1)}));
  return {...data, builds, curve, overflows: data.limit > 0 && builds[0].budget > data.limit};
}

function heading({builds, goal}) {
  const facts = build => el('p.facts',
    [build.accelerator, `${rounded(build.hertz / 1e6)} MHz`, build.system, build.mode, goal].map(
      fact => fact && el('bdi', fact)));
  const title = builds.length === 1 ? [el('h1', el('bdi', builds[0].label)), facts(builds[0])]
                                    : [el('h1', 'Two builds compared'), perBuild(builds, facts)];
  return el('header', el('p.brand', 'Carina report'), title);
}

function warnings({builds, failure, overflows, limit}) {
  const [{budget}] = builds;
  const mismatched = builds.filter(build => !build.hasCache && build.memories.length > 1);
  return [
    overflows &&
      el('div.alert', {id: 'failure'},
        el('strong',
          `The model does not fit: it needs ${whole(budget)} bytes of SRAM, which is ${
            whole(budget - limit)} over the limit.`),
        ' No model was written. This report shows the smallest schedule.'),
    failure && !overflows &&
      el('div.alert', {id: 'failure'}, el('strong', 'No model was written: '),
        el('bdi', `${failure}.`)),
    mismatched.map(
      build => el('div.alert', el('bdi', build.label),
        ' was compiled for a dedicated cache, and this memory mode has none. Give the ',
        code('--memory-mode'), ' that it was compiled with.')),
  ];
}

const headlines = [
  {
    id: 'sram',
    link: 'memory',
    title: 'SRAM',
    of: b => b.sram,
    shown: b => size(b.sram),
    unit: 'byte'
  },
  {
    id: 'cycles',
    link: 'cycles',
    title: 'NPU time, modelled',
    of: b => b.cycles,
    shown: b => duration(b.cycles / b.hertz),
    unit: 'cycle'
  },
  {
    id: 'flash',
    link: 'flash',
    title: 'Flash for the NPU',
    of: b => b.npuFlash,
    shown: b => size(b.npuFlash),
    unit: 'byte'
  },
  {
    id: 'cpu',
    link: 'cpu',
    title: 'CPU operators',
    of: b => b.cpu.length,
    shown: b => whole(b.cpu.length)
  },
];

function card({builds, limit, overflows}, {id, link, title, of, shown, unit}) {
  const exact = build => unit ? el('span.exact', count(of(build), unit))
                              : `${count(build.layers.length, 'layer')} on the NPU`;
  const root = el('a.card', {id: `headline-${id}`, href: `#${link}`}, el('h3', title));
  if (builds.length === 1) {
    const limited = id === 'sram' && limit > 0;
    root.classList.toggle('over', limited && overflows);
    root.append(el('div.value', shown(builds[0])),
      el('small', exact(builds[0]),
        limited && `, ${percent(builds[0].budget, limit)} of the limit`));
  } else {
    const [a, b] = builds.map(of);
    if (unit)
      root.firstChild.append(el(`span.change.${b < a ? 'less' : 'more'}`, `B is ${ratio(b, a)} A`));
    root.append(...builds.map(build => el('div.versus', letter(build),
                                el('span.value', shown(build)), el('small', exact(build)))));
  }
  return root;
}

function caveat({goal}) {
  return el('p.caveat', el('strong', 'Cycles are modelled, not measured on hardware,'),
    ' and leave out the driver and CPU operators.',
    !goal && ' Layers and tensors are recovered from the commands, which do not name them.');
}

{
  const page = readPage();
  const redraw = () => plots.forEach(plot => plot.redraw());
  document.title = `${page.builds.map(build => build.label).join(' and ')} · Carina report`;
  document.body.append(
    el('main', heading(page), warnings(page),
      el('div.cards', headlines.map(headline => card(page, headline))), caveat(page),
      memorySection(page), cyclesSection(page),
      el('div.pair.sections', curveSection(page), flashSection(page)), cpuSection(page)),
    tooltip);
  redraw();
  for (const event of ['resize', 'beforeprint', 'afterprint']) addEventListener(event, redraw);
}
