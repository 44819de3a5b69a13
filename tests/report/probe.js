// Goes before a report's own scripts, and leaves what a reader would see in <pre id="seen">.
const errors = [];
addEventListener('error', event => errors.push(event.message));
addEventListener('securitypolicyviolation', event => errors.push(event.blockedURI));

addEventListener('load', () => {
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const texts = selector => all(selector).map(element => element.innerText);
  const rows = selector => all(selector).map(row => [...row.cells].map(cell => cell.innerText));
  const box = element => element.getBoundingClientRect();
  const tensors = () => all('#memory tr.tensor')
                          .map(row => [row.querySelector('.name').title,
                                 Number(row.cells[2].innerText.replaceAll(',', ''))]);

  function crowdedLabels(plot) {
    const labels = all('.label', plot);
    const overlap = (a, b) =>
      a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    return labels.flatMap((a, i) => labels.slice(0, i)
                            .filter(b => overlap(box(a), box(b)))
                            .map(b => `${a.innerText} on ${b.innerText}`));
  }

  function spills(element) {
    const [inner, outer] = [box(element), box(element.closest('section, main'))];
    const outside = inner.width > 0 && (inner.left < outer.left || inner.right > outer.right);
    return outside || (!element.matches('.label') && element.scrollWidth > element.clientWidth + 1);
  }

  function colours(canvas) {
    const {data} = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
    return new Set(new Uint32Array(data.buffer)).size;
  }

  /** Presses on the first map, a share of the way along, and lets go at another. */
  function drag(from, to) {
    const canvas = document.querySelector('#memory canvas');
    for (const [type, share] of [['pointerdown', from], ['pointerup', to]]) {
      const clientX = box(canvas).left + share * box(canvas).width;
      canvas.dispatchEvent(new PointerEvent(type, {clientX, clientY: box(canvas).top + 9}));
    }
    return {heading: texts('.contents h4')[0], ticks: texts('#memory .label.x')};
  }

  for (const button of all('button.more, button.link, summary')) button.click();
  const seen = {
    title: texts('h1')[0],
    text: document.body.innerText,
    failure: texts('#failure'),
    headlines: Object.fromEntries(
      ['sram', 'cycles', 'flash'].map(id => [id, texts(`#headline-${id} .exact`)])),
    peak: tensors(),
    peakHeading: texts('.contents h4')[0],
    ticks: texts('#memory .label.x'),
    marks: texts('#memory .label.mark'),
    curveMarks: texts('#curve .label.here, #curve .label.letter'),
    curve: rows('#curve tbody tr'),
    causes: rows('#cycles tr.cause'),
    layers: rows('.layers tbody tr'),
    flash: rows('#flash tbody tr'),
    cpu: rows('#cpu tbody tr'),
    tags: [...new Set(all('body *').map(element => element.localName))],
    scripts: all('script').length,
    colours: all('canvas').map(colours),
    crowded: all('.plot').flatMap(crowdedLabels),
    spilt:
      all('.label, td, th, .card, .finding, .alert, .tools').filter(spills).map(e => e.innerText),
    scrollsSideways: document.documentElement.scrollWidth > document.documentElement.clientWidth,
    clicked: drag(0.6, 0.6),
    zoomed: drag(0.4, 0.5),
    errors,
  };
  const out = Object.assign(document.createElement('pre'), {id: 'seen'});
  out.textContent = encodeURIComponent(JSON.stringify(seen));
  document.body.replaceChildren(out);
});
