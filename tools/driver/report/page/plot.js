// A canvas with axes. Marks are painted, since there may be a million; words are elements.

const ink = {
  text: '#1c2430',
  grid: '#e8ebf0',
  curve: '#7c8aa0',
  accent: '#2459d6',
  bad: '#c4302b'
};
const plots = [];
const tooltip = el('div.tooltip', {hidden: true});

function showTooltip(event, lines) {
  tooltip.hidden = !lines;
  if (!lines) return;
  tooltip.replaceChildren(
    ...lines.filter(Boolean).map((line, i) => el(i ? 'div' : 'strong', line)));
  const room = document.documentElement.clientWidth - tooltip.offsetWidth - 8;
  tooltip.style.left = `${Math.min(event.clientX + 14, room)}px`;
  tooltip.style.top = `${Math.min(event.clientY + 16, innerHeight - tooltip.offsetHeight - 8)}px`;
}

/** At most `room` round values from `low` to `high`: multiples of a power of two, if `binary`. */
function ticks(low, high, room, {binary = false, least = 0} = {}) {
  const rough = Math.max((high - low) / Math.max(room, 1), least);
  if (!(rough > 0)) return [low];
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = binary ? 2 ** Math.ceil(Math.log2(rough))
                      : decade * [1, 2, 5, 10].find(factor => factor * decade >= rough);
  const values = [];
  for (let i = Math.ceil(low / step); i * step <= high; ++i) values.push(i * step);
  return values;
}

class Plot {
  /** `draw(plot)` paints it afresh, and `describe(x, y)` gives a tooltip's lines, if any. */
  constructor(height, summary, draw, describe) {
    this.height = height;
    this.draw = draw;
    this.canvas = el('canvas');
    this.canvas.setAttribute('role', 'img');
    this.canvas.setAttribute('aria-label', summary);
    this.words = el('div.words');
    this.root = el('div.plot', {style: {height: `${height}px`}}, this.canvas, this.words);
    this.canvas.onmousemove = event => showTooltip(event, describe(event.offsetX, event.offsetY));
    this.canvas.onmouseleave = event => showTooltip(event, null);
    plots.push(this);
  }

  redraw() {
    this.width = this.root.clientWidth;
    this.canvas.width = Math.round(this.width * devicePixelRatio);
    this.canvas.height = Math.round(this.height * devicePixelRatio);
    this.pen = this.canvas.getContext('2d');
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.words.replaceChildren();
    this.draw(this);
  }

  /** On whole pixels, so that neighbours leave no seam, and never too thin to see. */
  fill(colour, left, top, right, bottom) {
    const snap = value => Math.round(value * devicePixelRatio) / devicePixelRatio;
    const span = (from, to) => Math.max(snap(to) - snap(from), 1 / devicePixelRatio);
    this.pen.fillStyle = colour;
    this.pen.fillRect(snap(left), snap(top), span(left, right), span(top, bottom));
  }

  line(colour, points, {width = 1, dashes = []} = {}) {
    Object.assign(this.pen, {strokeStyle: colour, lineWidth: width});
    this.pen.setLineDash(dashes);
    this.pen.beginPath();
    for (const [x, y] of points) this.pen.lineTo(x, y);
    this.pen.stroke();
  }

  put(element, x, y) {
    Object.assign(element.style, {left: `${x}px`, top: `${y}px`});
    return this.words.appendChild(element);
  }

  /** Which side of `x` a label has room on. */
  side(x) { return x > this.width / 2 ? 'before' : 'after'; }

  /** Draws the scale from `bottom` to `top`, and returns the height of a value on it. */
  verticalAxis(top, format, {bottom = 0, binary = false} = {}) {
    const y = value => (this.height * (top - value)) / (top - bottom);
    for (const value of ticks(bottom, top, this.height / 36, {least: 1, binary})) {
      this.fill(ink.grid, 0, y(value), this.width, y(value) + 1);
      this.put(el('span.label.y', value === 0 ? '0' : format(value)), 0, y(value));
    }
    return y;
  }

  /** Marks are `[x, label]`, from left to right. One that would crowd the last is left out. */
  horizontalAxis(marks) {
    let last = {x: -Infinity};
    for (const [x, label] of marks) {
      if (x < 0 || x > this.width || x - last.x < 64 || label === last.label) continue;
      this.put(el('span.label.x', label), x, this.height);
      last = {x, label};
    }
  }
}

/** Moves ascending positions until they are `gap` apart, within `low` to `high`. */
function spread(positions, gap, low, high) {
  const moved = [];
  for (const at of positions) moved.push(Math.max(at, low, (moved.at(-1) ?? -Infinity) + gap));
  for (let i = moved.length - 1; i >= 0; --i) {
    moved[i] = Math.min(moved[i], high, (moved[i + 1] ?? Infinity) - gap);
  }
  return moved;
}
