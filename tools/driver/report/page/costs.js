// What SRAM buys, what the flash holds, and what stays on the CPU.

function curveChart({curve, builds, limit}) {
  const marks = builds.map(build => ({build, sram: build.budget, cycles: build.cycles}));
  const sizes = [...curve, ...marks].map(point => point.sram).filter(bytes => bytes > 0);
  const [least, greatest] = [Math.min(...sizes, Math.max(...sizes, 16)), Math.max(...sizes, 16)];
  const showsLimit = limit >= least / 4 && limit <= greatest * 2;
  const low = Math.min(least, showsLimit ? limit : least) / 1.15;
  const high = Math.max(greatest, showsLimit ? limit : 0) * 1.15;
  let x;

  const draw = plot => {
    // A cache of no size stands at the left edge.
    x = bytes => plot.width * Math.log(Math.max(bytes, low) / low) / Math.log(high / low);
    const times = [...curve, ...marks].map(point => point.cycles);
    const [fewest, slowest] = [Math.min(...times), Math.max(...times)];
    const margin = Math.max((slowest - fewest) * 0.25, slowest * 0.04, 1);
    const y = plot.verticalAxis(slowest + margin, compact, {bottom: Math.max(fewest - margin, 0)});
    const octaves = ticks(Math.log2(low), Math.log2(high), plot.width / 70, {least: 1});
    const values = high > 4 * low ? octaves.map(power => 2 ** power)
                                  : ticks(low, high, plot.width / 70, {binary: true, least: 1});
    plot.horizontalAxis(values.map(bytes => [x(bytes), size(bytes)]));
    if (showsLimit) {
      plot.fill('#c4302b08', x(limit), 0, plot.width, plot.height);
      plot.line(ink.bad, [[x(limit), 0], [x(limit), plot.height]], {width: 1.5, dashes: [6, 4]});
      plot.put(
        el(`span.label.limit.${plot.side(x(limit))}`, `Limit ${size(limit)}`), x(limit), -10);
    }
    plot.line(ink.curve,
      curve.flatMap(
        (p, i) => [[x(p.sram), y(p.cycles)], [x(curve[i + 1]?.sram ?? high), y(p.cycles)]]),
      {width: 2});
    for (const p of curve)
      plot.fill(ink.curve, x(p.sram) - 2.5, y(p.cycles) - 2.5, x(p.sram) + 2.5, y(p.cycles) + 2.5);
    marks.forEach(({build, sram, cycles}, i) => {
      plot.put(el(`span.dot.${build.letter}`), x(sram), y(cycles));
      const label =
        builds.length > 1 ? letter(build) : el(`span.here.${plot.side(x(sram))}`, 'This build');
      const other = marks[1 - i];
      const crowded = other && Math.abs(x(other.sram) - x(sram)) < 24;
      const below = crowded && (cycles < other.cycles || (cycles === other.cycles && i === 1));
      plot.put(label, x(sram), y(cycles) + (below ? 20 : -20)).classList.add('label');
    });
  };
  const describe = at => {
    const p = most(curve, point => -Math.abs(x(point.sram) - at));
    return [
      `--arena-cache-size ${p.flag}`, `${whole(p.cycles)} modelled cycles`,
      `${size(p.flash)} of flash`
    ];
  };
  return new Plot(230, 'Modelled cycles against SRAM', draw, describe).root;
}

function curveSection(page) {
  const {curve} = page;
  const title = 'What more SRAM buys';
  if (curve.length === 0) {
    return section('curve', title,
      el('p.finding', 'The curve needs the original model. Add ', code('--model ORIGINAL'),
        ' to draw it.'));
  }
  const [smallest, fastest] = [curve[0], curve.at(-1)];
  const enough = curve.find(p => p.cycles <= 1.05 * fastest.cycles);
  const finding = enough === smallest
    ? [`Little: the smallest schedule, in ${
        size(smallest.sram)}, is within 5% of the fewest cycles.`]
    : [
        el('strong', size(enough.sram)),
        ` comes within 5% of the fewest cycles. The smallest schedule takes ${
          size(smallest.sram)}, and ${ratio(smallest.cycles, fastest.cycles)} the fewest.`
      ];
  const columns = [
    ['--arena-cache-size', '', 'number'], ['Cycles', '', 'number'], ['Over fewest', '', 'number'],
    ['Flash bytes', '', 'number']
  ];
  const rows = curve.map(
    p => [String(p.flag), whole(p.cycles), ratio(p.cycles, fastest.cycles), whole(p.flash)]);
  return section('curve', title, el('p.finding', finding),
    el('div.tools', el('h4', "Carina's modelled cycles against SRAM (logarithmic)")),
    curveChart(page),
    el('details', el('summary', `List ${count(curve.length, 'schedule')}`),
      table(columns, rows).root));
}

function flashSection({builds}) {
  const npu = [
    ['weights', 'Weights, as coded'], ['scales', 'Scales and biases'], ['tables', 'Lookup tables'],
    ['operands', 'Constant operands'], ['unread', 'Padding, never read'], ['commands', 'Commands']
  ];
  const beside = [['cpu', 'Constants for the CPU'], ['structure', "The file's structure"]];
  const single = builds.length === 1;
  const columns =
    single ? [['Kind'], ['', '26%'], ['Bytes', '96px', 'number'], ['Share', '54px', 'number']] : [
      ['Kind'], ...builds.map(build => [letter(build), '104px', 'number']),
      ['B over A', '76px', 'number']
    ];
  const {root, add} = table(columns);
  const addRow = (title, bytesOf, kind) => {
    const [a, b] = builds.map(bytesOf);
    const all = Math.max(builds[0].file, builds[0].npuFlash + builds[0].flash.cpu);
    if (!a && !b && !kind) return;
    add(single ? [title, !kind && bar([[a, ink.accent]], all), whole(a), percent(a, all)]
               : [title, whole(a), whole(b), ratio(b, a)],
      kind);
  };
  for (const [kind, title] of npu) addRow(title, build => build.flash[kind]);
  addRow('For the NPU', build => build.npuFlash, 'total');
  for (const [kind, title] of beside) addRow(title, build => build.flash[kind]);
  if (builds[0].file > 0) addRow('The file', build => build.file, 'total');
  return section('flash', 'What the flash holds', root);
}

/** Operators that stay on the CPU for the same reason share a row. */
function cpuTable(build) {
  const groups = new Map();
  for (const operator of build.cpu) {
    const likeness = JSON.stringify([operator.type, operator.reason, operator.remedy]);
    if (!groups.has(likeness)) groups.set(likeness, {...operator, operators: 0});
    ++groups.get(likeness).operators;
  }
  const explained = build.cpu.some(operator => operator.reason);
  const columns = [
    ['Operator', explained ? '30%' : ''], ['Count', '64px', 'number'],
    ...(explained ? [['Why', '', 'prose'], ['Remedy', '', 'prose']] : [])
  ];
  const rowOf = ({type, name, operators, reason, remedy}) => [[
    el('bdi.name.type', {title: type}, type),
    el('small', nameTag(name), operators > 1 && ` and ${whole(operators - 1)} more`)
  ],
    whole(operators),
    el('bdi', reason),
    el('bdi', remedy || '–'),
  ].slice(0, columns.length);
  return [
    el('p.finding',
      `${count(build.cpu.length, 'operator')} ${
        build.cpu.length === 1 ? 'stays' : 'stay'} on the CPU, whose time is `,
      el('strong', 'not in the cycles above'), '. ',
      !explained &&
        ['A compiled file does not say why; compile the original with ', code('--report'), '.']),
    longTable(columns, [...groups.values()], rowOf, 10),
  ];
}

function cpuSection({builds}) {
  return section('cpu', 'What stays on the CPU',
    perBuild(builds,
      build => build.cpu.length > 0 ? cpuTable(build)
                                    : el('p.finding', 'Nothing: every operator runs on the NPU.')));
}
