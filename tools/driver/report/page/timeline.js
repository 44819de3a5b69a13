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
    const [from, to] =
      [first, last + 1].map(step => this.edges[clamp(step, 0, this.edges.length - 1)]);
    if (to > from) [this.from, this.to] = [from, to];
  }

  /** `[share, label]` for each. */
  ticks(room) {
    if (!this.byTime)
      return ticks(this.from, this.to, room, {least: 1}).map(at => [this.share(at), whole(at)]);
    return ticks(this.seconds[this.stepAt(0)], this.seconds[this.stepAt(1) + 1], room).map(time => {
      const step = Timeline.search(this.seconds, time);
      return [
        this.share(this.edges[step] + (time - this.seconds[step]) * this.hertz), duration(time)
      ];
    });
  }

  /** The last interval between `bounds` that begins at or before `value`. */
  static search(bounds, value) {
    let [low, high] = [0, bounds.length - 1];
    while (high - low > 1) {
      const middle = (low + high) >> 1;
      if (bounds[middle] <= value)
        low = middle;
      else
        high = middle;
    }
    return low;
  }
}
