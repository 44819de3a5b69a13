// What a memory holds at one step, as a table.

const markedColours =
  ['#2459d6', '#0d9488', '#8b4fd8', '#d6408f', '#4d8f1f', '#0b8fc7', '#9a5b2e', '#28357a'];
const mapColours = {
  others: ['#c3cddd', '#d3dae7', '#b4c0d4'],
  unmarked: '#6f7f99',
  staged: '#f0b445',
  ahead: '#fbe6b8',
  cpu: '#a78be0',
  behindCpu: '#f4f0fb',
};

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
  const [from, to] =
    [occupant.begin, occupant.end - 1].map(step => build.steps[step]?.layer?.number);
  return [
    !occupant.name && occupant.layer?.type,
    occupant.shape,
    occupant.kind === 'state' && 'state',
    occupant.ringRows > 0 && `ring of ${count(occupant.ringRows, 'row')}`,
    from && to && (from < to ? `layers ${from}–${to}` : `layer ${from}`),
  ].filter(Boolean)
    .join(' · ');
}

const mark = rank => el('span.mark', {style: {background: markedColours[rank]}}, String(rank + 1));

function contentsTable(build, memory, {tensors, staged, ahead, free}) {
  const {root, add} =
    table([['', '28px'], ['Tensor'], ['Bytes', '86px', 'number'], ['Share', '54px', 'number']]);
  const addRow = (icon, title, bytes, kind) =>
    bytes > 0 && add([icon, title, whole(bytes), percent(bytes, memory.size)], kind);
  const addTensor = ({occupant, bytes}, rank) =>
    addRow(rank < markedColours.length ? mark(rank) : swatch(mapColours.unmarked),
      [nameTag(occupantName(occupant), 34), el('small', occupantDetails(build, occupant))], bytes,
      'tensor');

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
