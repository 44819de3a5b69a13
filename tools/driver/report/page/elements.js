// Elements, numbers and names. Text reaches the page only as text nodes, never as markup.

/**
 * `el('td.number', {title}, ...children)`. The properties may be left out, and a child be false.
 */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const made = document.createElement(tag);
  if (classes.length > 0) made.className = classes.join(' ');
  if (children[0]?.constructor === Object) {
    const {style, ...properties} = children.shift();
    Object.assign(made, properties);
    Object.assign(made.style, style);
  }
  for (const child of children.flat(3))
    if (child) made.append(child);
  return made;
}

const sum = (items, value = item => item) => items.reduce((total, item) => total + value(item), 0);
const most = (items, value) => items.reduce((a, b) => (value(b) > value(a) ? b : a), items[0]);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

const grouping = new Intl.NumberFormat('en-GB');
const whole = value => grouping.format(Math.round(value));
const rounded = value => (value >= 100 ? whole(value) : String(Number(value.toPrecision(3))));
const count = (amount, noun) => `${whole(amount)} ${noun}${amount === 1 ? '' : 's'}`;
const ratio = (value, base) => (base > 0 ? `${(value / base).toFixed(2)}×` : '–');
const capital = words => words[0].toUpperCase() + words.slice(1);

function percent(part, total) {
  const share = total > 0 ? (100 * part) / total : 0;
  return share > 0 && share < 0.1 ? '<0.1%' : `${share.toFixed(share < 9.95 ? 1 : 0)}%`;
}

function scaled(value, base, units) {
  let power = 0;
  while (power + 1 < units.length && value >= base ** (power + 1)) ++power;
  return rounded(value / base ** power) + units[power];
}
const size = bytes => scaled(bytes, 1024, ['\xa0B', '\xa0KiB', '\xa0MiB', '\xa0GiB']);
const compact = value => scaled(value, 1000, ['', 'k', 'M', 'G']);
const duration = seconds =>
  seconds === 0 ? '0' : scaled(seconds * 1e6, 1000, ['\xa0µs', '\xa0ms', '\xa0s']);

/** Converters join the names of fused operators with `;`, and the end of a path tells the most. */
function shortName(name, longest = 46) {
  const first = name.split(';')[0] || name;
  if (first.length <= longest) return first;
  const tail = first.slice(1 - longest);
  const folder = tail.indexOf('/');
  return `…${folder > 0 && folder < longest / 3 ? tail.slice(folder) : tail}`;
}
const nameTag = (name, longest) => el('bdi.name', {title: name}, shortName(name, longest));
const code = words => el('code', words);
const swatch = colour => el('span.swatch', {style: {background: colour}});
const key = (colour, meaning) => el('span.key', swatch(colour), meaning);

/** Parts are `[amount, colour]`, and `total` would fill the bar. */
function bar(parts, total) {
  const shown = parts.filter(([amount]) => amount > 0);
  return el('div.bar', shown.map(([amount,
    background]) => el('span', {style: {width: `${(100 * amount) / total}%`, background}})));
}

/** Columns are `[heading, width, class]`. Each row is a list of cells. */
function table(columns, rows = []) {
  const cells = (tag, row) =>
    row.map((cell, i) => el(columns[i][2] ? `${tag}.${columns[i][2]}` : tag, cell));
  const body = el('tbody');
  const root = el('table', el('colgroup', columns.map(([, width]) => el('col', {style: {width}}))),
    el('thead', el('tr', cells('th', columns.map(([heading]) => heading)))), body);
  const add = (row, kind) => body.appendChild(el(kind ? `tr.${kind}` : 'tr', cells('td', row)));
  for (const row of rows) add(row);
  return {root, add};
}

/** Has `first` rows, and more on request, so that the page opens quickly whatever the model. */
function longTable(columns, items, rowOf, first) {
  const {root, add} = table(columns);
  const more = el('button.more', {onclick: () => extend(500)});
  let shown = 0;
  function extend(by) {
    for (const item of items.slice(shown, shown + by)) add(rowOf(item));
    shown += by;
    const left = items.length - shown;
    more.hidden = left <= 0;
    more.textContent = left > 500 ? `Show 500 of ${whole(left)} more` : `Show ${whole(left)} more`;
  }
  extend(first);
  return el('div', root, more);
}

/** Buttons of which one is down: at first, the first. */
function choice(labels, choose) {
  const press = chosen => buttons.forEach((b, i) => b.setAttribute('aria-pressed', i === chosen));
  const buttons = labels.map((label, i) => el('button', {
    onclick: () => {
      press(i);
      choose(i);
    }
  },
                               label));
  press(0);
  return el('span.choice', buttons);
}

/** A, or B. */
const letter = build => el(`span.letter.${build.letter}`, build.letter);

function section(id, title, ...contents) { return el('section', {id}, el('h2', title), contents); }

/** One build has the whole width, and two stand side by side. */
function perBuild(builds, draw) {
  if (builds.length === 1) return draw(builds[0]);
  return el('div.pair',
    builds.map(
      build => el('div', el('h3.build', letter(build), el('bdi.name', build.label)), draw(build))));
}
