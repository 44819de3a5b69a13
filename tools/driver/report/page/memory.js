// The map of a memory over time, with the peak or a chosen step marked.

const stepsAroundPeak = 24;

class MemoryView {
  /** `top` is the highest address that the scale must show. */
  constructor(build, memory, top, limit) {
    Object.assign(this, {build, memory, limit, top: Math.max(top, limit, 1) * 1.03});
    this.time = new Timeline(build, true);
    this.plot = new Plot(
      340, `Map of the ${memory.name} over time`, () => this.draw(), (x, y) => this.describe(x, y));
    this.listing = el('div.contents');
    this.zoomer = el('button', {onclick: () => this.returnToPeak()});
    const axis = choice(['Time', 'Operations'], chosen => {
      this.time = new Timeline(build, chosen === 0);
      this.show(this.step);
    });
    this.root = el('div.split',
      el('div',
        el('div.tools', el('h4', `${capital(memory.name)} in ${memory.area}, over time`),
          this.zoomer, axis),
        this.plot.root,
        el('div.legend', key(mapColours.others[0], 'Feature maps'),
          key(mapColours.staged, 'Weights'), key(mapColours.ahead, 'Fetched ahead'),
          build.cpu.length > 0 && key(mapColours.cpu, 'CPU, not timed'),
          el('span.hint', 'Click for a moment, drag to zoom'))),
      this.listing);
    this.listen();
    this.choose(memory.peak);
  }

  get atRest() { return this.step === this.memory.peak && !this.time.zoomed; }

  returnToPeak() {
    const {peak} = this.memory;
    const reach = this.atRest ? stepsAroundPeak : Infinity;
    this.time.zoom(peak - reach, peak + reach);
    this.show(peak);
  }

  choose(step) {
    const atPeak = step === this.memory.peak;
    this.step = step;
    this.contents = contentsAt(this.memory, step);
    this.zoomer.textContent = this.atRest ? 'Zoom to the peak' : 'Reset';
    this.zoomer.hidden = this.atRest && this.build.steps.length <= 2 * stepsAroundPeak;
    this.listing.replaceChildren(
      el('div.tools',
        el('h4', `${atPeak ? 'At the peak:' : 'During'} ${stepTitle(this.build, step)}`)),
      contentsTable(this.build, this.memory, this.contents));
  }

  show(step) {
    this.choose(step);
    this.plot.redraw();
  }

  listen() {
    const {canvas} = this.plot;
    const share = event => clamp(event.offsetX / this.plot.width, 0, 1);
    const band = el('span.band');
    let start = null;
    canvas.onpointerdown = event => {
      start = share(event);
      if (event.isTrusted) canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = event => {
      if (start === null) return;
      band.style.width = `${100 * Math.abs(share(event) - start)}%`;
      this.plot.put(band, Math.min(start, share(event)) * this.plot.width, 0);
    };
    canvas.onpointercancel = () => {
      start = null;
      band.remove();
    };
    canvas.onpointerup = event => {
      if (start === null) return;
      const [from, to] = [start, share(event)].sort((a, b) => a - b);
      const dragged = (to - from) * this.plot.width > 4;
      start = null;
      if (dragged) this.time.zoom(this.time.stepAt(from), this.time.stepAt(to));
      this.show(dragged ? this.step : this.time.stepAt(to));
    };
  }

  x(step) { return this.time.share(this.time.edges[step]) * this.plot.width; }

  draw() {
    const {plot} = this;
    this.y = plot.verticalAxis(this.top, size, {binary: true});
    this.build.steps.forEach(({cpu}, step) => {
      if (!cpu) return;
      plot.fill(mapColours.behindCpu, this.x(step), 0, this.x(step + 1), plot.height);
      plot.fill(mapColours.cpu, this.x(step), 0, this.x(step + 1), 5);
    });
    plot.horizontalAxis(
      this.time.ticks(plot.width / 80).map(([share, label]) => [share * plot.width, label]));
    this.drawBlocks();
    const cursor = (this.x(this.step) + this.x(this.step + 1)) / 2;
    if (this.limit > 0) this.drawLimit(cursor);
    if (cursor >= 0 && cursor <= plot.width) this.drawCursor(cursor);
  }

  drawBlocks() {
    const ranks = new Map(this.contents.tensors.map(({occupant}, rank) => [occupant, rank]));
    const paint = (colour, {low, high}, begin, end) => {
      if (begin < end)
        this.plot.fill(colour, this.x(begin), this.y(high), this.x(end), this.y(low));
    };
    for (const block of this.memory.blocks) {
      const {occupant, begin, end} = block;
      if (occupant.kind === 'staged') {
        const needed = clamp(occupant.firstUse - 1, begin, end);
        paint(mapColours.ahead, block, begin, needed);
        paint(mapColours.staged, block, needed, end);
      } else if (!ranks.has(occupant)) {
        paint(mapColours.others[occupant.shade % mapColours.others.length], block, begin, end);
      }
    }
    for (const block of this.memory.blocks) {
      if (!ranks.has(block.occupant)) continue;
      paint(markedColours[ranks.get(block.occupant)] ?? mapColours.unmarked, block, block.begin,
        block.end);
    }
  }

  drawLimit(cursor) {
    const {plot} = this;
    const y = Math.round(this.y(this.limit));
    if (this.limit < this.memory.size) plot.fill('#c4302b14', 0, 0, plot.width, y);
    plot.line(ink.bad, [[0, y], [plot.width, y]], {width: 1.5, dashes: [6, 4]});
    const x = plot.side(cursor) === 'after' ? plot.width : 0;
    plot.put(el(`span.label.limit.${plot.side(x)}`, `Limit ${size(this.limit)}`), x,
      clamp(y, 10, plot.height - 12));
  }

  drawCursor(x) {
    const {plot} = this;
    plot.line(ink.text, [[x, 0], [x, plot.height]], {width: 1.5});
    if (this.step === this.memory.peak)
      plot.put(el('span.label.peak', 'Peak'), clamp(x, 22, plot.width - 22), 0);
    const marked = this.contents.tensors.slice(0, markedColours.length)
                     .map((tensor, rank) => ({rank, y: this.y(middleOf(tensor))}))
                     .sort((a, b) => a.y - b.y);
    const beside = x + (plot.side(x) === 'after' ? 26 : -26);
    spread(marked.map(m => m.y), 23, 12, plot.height - 12).forEach((y, i) => {
      plot.line(ink.text, [[x, marked[i].y], [beside, y]]);
      plot.put(mark(marked[i].rank), beside, y).classList.add('label');
    });
  }

  describe(x, y) {
    const step = this.time.stepAt(x / this.plot.width);
    const address = this.top * (1 - y / this.plot.height);
    const block = this.memory.blocks.find(
      b => b.begin <= step && step < b.end && b.low <= address && address < b.high);
    const during = `During ${stepTitle(this.build, step)}`;
    if (!block) return [during];
    return [
      shortName(occupantName(block.occupant), 80), occupantDetails(this.build, block.occupant),
      `Bytes ${whole(block.low)} to ${whole(block.high)}`, during
    ];
  }
}

/** What sets the peak, and what would lower it. */
function memoryFinding(page, build) {
  const [memory] = build.memories;
  const {tensors, staged, free} = contentsAt(memory, memory.peak);
  if (tensors.length === 0 && staged === 0)
    return el('p.finding', `Nothing is kept in the ${memory.name}.`);
  const words = [
    `The ${memory.name} peaks at `, el('strong', stepTitle(build, memory.peak)), ', with ',
    `${size(sum(tensors, t => t.bytes))} in ${count(tensors.length, 'tensor')}`,
    staged > 0 ? ` and ${size(staged)} of weights. ` : '. '
  ];
  if (free > memory.size / 10)
    words.push(`Even then, ${percent(free, memory.size)} of it is free. `);
  const [smallest] = page.curve;
  if (build.steps[memory.peak]?.cpu && memory.name === 'arena') {
    words.push(
      'A CPU operator needs its inputs and outputs whole and apart, so this peak stays until ',
      'the operator goes or ', el('a', {href: '#cpu'}, 'moves to the NPU'), '.');
  } else if (page.overflows) {
    words.push('Carina found no smaller schedule, so it takes more SRAM or smaller tensors here: ',
      'a smaller input, fewer channels or a shorter skip connection.');
  } else if (page.builds.length === 1 && !build.hasCache && smallest?.sram < 0.95 * memory.size) {
    words.push(code(`--arena-cache-size ${smallest.sram}`),
      ` would bring it down to ${size(smallest.sram)}, for ${
        ratio(smallest.cycles, build.cycles)} the cycles.`);
  }
  return el('p.finding', words);
}

function memorySection(page) {
  const all = page.builds.flatMap(build => build.memories);
  const topOf = ({name}) => Math.max(...all.filter(m => m.name === name).map(m => m.size));
  // A limit far above the map would only flatten it.
  const limitOf = memory => (memory.bounded && page.limit <= 1.5 * memory.size ? page.limit : 0);
  return section('memory', page.overflows ? 'Why it does not fit' : 'Where the memory goes',
    perBuild(page.builds,
      build => [memoryFinding(page, build),
        build.memories.map(
          memory => new MemoryView(build, memory, topOf(memory), limitOf(memory)).root),
  ]));
}
