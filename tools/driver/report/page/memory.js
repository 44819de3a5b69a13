// The map of a memory over time, and what it holds at the peak or at a chosen step.

const markedColours =
  ['#2459d6', '#0d9488', '#8b4fd8', '#d6408f', '#4d8f1f', '#0b8fc7', '#9a5b2e', '#28357a'];
const mapColours = {
  others: ['#c3cddd', '#d3dae7', '#b4c0d4'],
  unmarked: '#6f7f99',
  staged: '#f0b445',
  ahead: '#fbe6b8',
  cpu: '#a78be0',
  behindCpu: '#f1ecfa',
};
const stepsAroundPeak = 24;

function layerTitle(layer) { return `layer ${layer.number}, ${layer.type}`; }

function stepTitle(build, step) {
  const {layer, cpu} = build.steps[step] ?? {};
  if (layer) return layerTitle(layer);
  return cpu ? `${cpu.type} on the CPU` : 'the start';
}

function occupantName({kind, name, layer}) {
  if (kind === 'staged') return layer ? `Weights for ${layerTitle(layer)}` : 'Constants';
  return name || (layer ? `Output of layer ${layer.number}` : 'Unnamed tensor');
}

const fetchedAhead = (occupant, step) => occupant.firstUse > step + 1;

/** What is live at a step: the tensors, largest first, and the bytes of staged constants. */
function contentsAt(memory, step) {
  const held = new Map();
  const contents = {staged: 0, ahead: 0, free: memory.size};
  for (const {occupant, begin, end, low, high} of memory.blocks) {
    if (step < begin || step >= end) continue;
    contents.free -= high - low;
    if (occupant.kind === 'staged') {
      contents[fetchedAhead(occupant, step) ? 'ahead' : 'staged'] += high - low;
      continue;
    }
    if (!held.has(occupant)) held.set(occupant, {occupant, bytes: 0, pieces: []});
    held.get(occupant).bytes += high - low;
    held.get(occupant).pieces.push({low, high});
  }
  contents.tensors = [...held.values()].sort((a, b) => b.bytes - a.bytes);
  return contents;
}

/** The address that has half of a tensor's live bytes below it. */
function middleOf({bytes, pieces}) {
  let left = bytes / 2;
  for (const {low, high} of pieces.sort((a, b) => a.low - b.low)) {
    if (left <= high - low) return low + left;
    left -= high - low;
  }
}

/** Its shape, how it is kept, and the steps that it waits between. */
function occupantDetails(build, occupant) {
  const [from, to] = [occupant.begin, occupant.end - 1].map(step => build.steps[step]?.layer?.number);
  return [
    !occupant.name && occupant.layer?.type,
    occupant.shape,
    occupant.kind === 'state' && 'state',
    occupant.ringRows > 0 && `ring of ${count(occupant.ringRows, 'row')}`,
    from && to && (from < to ? `layers ${from}–${to}` : `layer ${from}`),
  ].filter(Boolean).join(' · ');
}

const mark = rank =>
  el('span.mark', {style: {background: markedColours[rank]}}, String(rank + 1));

function contentsTable(build, memory, {tensors, staged, ahead, free}) {
  const {root, add} = table([['', '28px'], ['Tensor'], ['Bytes', '86px', 'number'], ['Share', '54px', 'number']]);
  const addRow = (icon, title, bytes, kind) =>
    bytes > 0 && add([icon, title, whole(bytes), percent(bytes, memory.size)], kind);
  const addTensor = ({occupant, bytes}, rank) => addRow(
    rank < markedColours.length ? mark(rank) : swatch(mapColours.unmarked),
    [nameTag(occupantName(occupant), 34), el('small', occupantDetails(build, occupant))],
    bytes, 'tensor');

  tensors.slice(0, markedColours.length).forEach(addTensor);
  const rest = tensors.slice(markedColours.length);
  const opener = el('button.link', count(rest.length, 'smaller tensor'));
  const restRow = addRow(swatch(mapColours.unmarked), opener, sum(rest, t => t.bytes));
  opener.onclick = () => {
    for (const tensor of rest) restRow.before(addTensor(tensor, Infinity));
    restRow.remove();
  };
  addRow(swatch(mapColours.staged), 'Weights needed now or next', staged);
  addRow(swatch(mapColours.ahead), 'Weights fetched ahead', ahead);
  addRow('', 'Free at this moment', free);
  addRow('', `The ${memory.name}`, memory.size, 'total');
  return root;
}

/** Where each step begins along the map. A CPU operator has no modelled time, so it gets a slot. */
class Timeline {
  constructor(build, byTime) {
    const slot = build.cycles * Math.min(0.02, 0.2 / build.cpu.length);
    this.byTime = byTime && build.cycles > 0;
    this.edges = [0];
    this.seconds = [0];
    for (const {cpu, cycles} of build.steps) {
      this.edges.push(this.edges.at(-1) + (this.byTime ? (cpu ? slot : cycles) : 1));
      this.seconds.push(this.seconds.at(-1) + cycles / build.hertz);
    }
    if (build.steps.length === 0) this.edges.push(1);
    this.hertz = build.hertz;
    [this.from, this.to] = [0, this.edges.at(-1)];
  }

  get zoomed() { return this.to - this.from < this.edges.at(-1); }
  /** From 0 at the left of the view to 1 at its right. */
  share(place) { return (place - this.from) / (this.to - this.from); }
  place(share) { return this.from + share * (this.to - this.from); }
  stepAt(share) { return Timeline.search(this.edges, this.place(share)); }

  /** Shows the steps from `first` to `last`, or those of them that there are. */
  zoom(first, last) {
    const [from, to] = [first, last + 1].map(step => this.edges[clamp(step, 0, this.edges.length - 1)]);
    if (to > from) [this.from, this.to] = [from, to];
  }

  /** `[share, label]` for each. */
  ticks(room) {
    if (!this.byTime) return ticks(this.from, this.to, room, {least: 1}).map(at => [this.share(at), whole(at)]);
    return ticks(this.seconds[this.stepAt(0)], this.seconds[this.stepAt(1) + 1], room).map(time => {
      const step = Timeline.search(this.seconds, time);
      return [this.share(this.edges[step] + (time - this.seconds[step]) * this.hertz), duration(time)];
    });
  }

  /** The last interval between `bounds` that begins at or before `value`. */
  static search(bounds, value) {
    let [low, high] = [0, bounds.length - 1];
    while (high - low > 1) {
      const middle = (low + high) >> 1;
      if (bounds[middle] <= value) low = middle;
      else high = middle;
    }
    return low;
  }
}

class MemoryView {
  /** `top` is the highest address that the scale must show. */
  constructor(build, memory, top, limit) {
    Object.assign(this, {build, memory, limit, top: Math.max(top, limit, 1) * 1.03});
    this.time = new Timeline(build, true);
    this.plot = new Plot(340, `Map of the ${memory.name} over time`, () => this.draw(), (x, y) => this.describe(x, y));
    this.listing = el('div.contents');
    this.zoomer = el('button', {onclick: () => this.returnToPeak()});
    const axis = choice(['Time', 'Operations'], chosen => {
      this.time = new Timeline(build, chosen === 0);
      this.show(this.step);
    });
    this.root = el('div.split',
      el('div',
        el('div.tools', el('h4', `${capital(memory.name)} in ${memory.area}, over time`), this.zoomer, axis),
        this.plot.root,
        el('div.legend',
          key(mapColours.others[0], 'Feature maps'), key(mapColours.staged, 'Weights'),
          key(mapColours.ahead, 'Fetched ahead'),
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
      el('div.tools', el('h4', `${atPeak ? 'At the peak:' : 'During'} ${stepTitle(this.build, step)}`)),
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
    canvas.onpointercancel = () => { start = null; band.remove(); };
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
    this.build.steps.forEach(({cpu}, step) => {
      if (!cpu) return;
      plot.fill(mapColours.behindCpu, this.x(step), 0, this.x(step + 1), plot.height);
      plot.fill(mapColours.cpu, this.x(step), 0, this.x(step + 1), 5);
    });
    this.y = plot.verticalAxis(this.top, size, {binary: true});
    plot.horizontalAxis(this.time.ticks(plot.width / 80).map(([share, label]) => [share * plot.width, label]));
    this.drawBlocks();
    const cursor = (this.x(this.step) + this.x(this.step + 1)) / 2;
    if (this.limit > 0) this.drawLimit(cursor);
    if (cursor >= 0 && cursor <= plot.width) this.drawCursor(cursor);
  }

  drawBlocks() {
    const ranks = new Map(this.contents.tensors.map(({occupant}, rank) => [occupant, rank]));
    const paint = (colour, {low, high}, begin, end) => {
      if (begin < end) this.plot.fill(colour, this.x(begin), this.y(high), this.x(end), this.y(low));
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
      paint(markedColours[ranks.get(block.occupant)] ?? mapColours.unmarked, block, block.begin, block.end);
    }
  }

  drawLimit(cursor) {
    const {plot} = this;
    const y = Math.round(this.y(this.limit));
    if (this.limit < this.memory.size) plot.fill('#c4302b14', 0, 0, plot.width, y);
    plot.line(ink.bad, [[0, y], [plot.width, y]], {width: 1.5, dashes: [6, 4]});
    const x = plot.side(cursor) === 'after' ? plot.width : 0;
    plot.put(el(`span.label.limit.${plot.side(x)}`, `Limit ${size(this.limit)}`), x, clamp(y, 10, plot.height - 12));
  }

  drawCursor(x) {
    const {plot} = this;
    plot.line(ink.text, [[x, 0], [x, plot.height]], {width: 1.5});
    if (this.step === this.memory.peak) plot.put(el('span.label.peak', 'Peak'), clamp(x, 22, plot.width - 22), 0);
    const marked = this.contents.tensors.slice(0, markedColours.length)
      .map((tensor, rank) => ({rank, y: this.y(middleOf(tensor))})).sort((a, b) => a.y - b.y);
    const beside = x + (plot.side(x) === 'after' ? 26 : -26);
    spread(marked.map(m => m.y), 23, 12, plot.height - 12).forEach((y, i) => {
      plot.line(ink.text, [[x, marked[i].y], [beside, y]]);
      plot.put(mark(marked[i].rank), beside, y).classList.add('label');
    });
  }

  describe(x, y) {
    const step = this.time.stepAt(x / this.plot.width);
    const address = this.top * (1 - y / this.plot.height);
    const block = this.memory.blocks.find(b => b.begin <= step && step < b.end && b.low <= address && address < b.high);
    const during = `During ${stepTitle(this.build, step)}`;
    if (!block) return [during];
    return [shortName(occupantName(block.occupant), 80), occupantDetails(this.build, block.occupant),
            `Bytes ${whole(block.low)} to ${whole(block.high)}`, during];
  }
}

/** What sets the peak, and what would lower it. */
function memoryFinding(page, build) {
  const [memory] = build.memories;
  const {tensors, staged} = contentsAt(memory, memory.peak);
  if (tensors.length === 0 && staged === 0) return el('p.finding', `Nothing is kept in the ${memory.name}.`);
  const words = [`The ${memory.name} peaks at `, el('strong', stepTitle(build, memory.peak)), ', with ',
    `${size(sum(tensors, t => t.bytes))} in ${count(tensors.length, 'tensor')}`,
    staged > 0 ? ` and ${size(staged)} of weights. ` : '. '];
  const [smallest] = page.curve;
  if (build.steps[memory.peak]?.cpu && memory.name === 'arena') {
    words.push('A CPU operator needs its inputs and outputs whole and apart, so this peak stays until the operator goes or ',
      el('a', {href: '#cpu'}, 'moves to the NPU'), '.');
  } else if (page.overflows) {
    words.push('Carina found no smaller schedule, so it takes more SRAM or smaller tensors here: a smaller input, fewer channels or a shorter skip connection.');
  } else if (page.builds.length === 1 && smallest?.sram < 0.95 * memory.size) {
    words.push(code(`--arena-cache-size ${smallest.sram}`), ` would bring it down to ${size(smallest.sram)}, for ${ratio(smallest.cycles, build.cycles)} the cycles.`);
  }
  return el('p.finding', words);
}

function memorySection(page) {
  const all = page.builds.flatMap(build => build.memories);
  const topOf = ({name}) => Math.max(...all.filter(m => m.name === name).map(m => m.size));
  // A limit far above the map would only flatten it.
  const limitOf = (memory, i) => (i === 0 && page.limit <= 1.5 * memory.size ? page.limit : 0);
  return section('memory', page.overflows ? 'Why it does not fit' : 'Where the memory goes',
    perBuild(page.builds, build => [
      memoryFinding(page, build),
      build.memories.map((memory, i) => new MemoryView(build, memory, topOf(memory), limitOf(memory, i)).root),
    ]));
}
