// Roving tabindex: a group of buttons is one stop for the Tab key, and the arrow keys move within it.

const tabStops = (group) => [...group.querySelectorAll("[tabindex]")];

function setTabStop(group, stop) {
  for (const other of group.querySelectorAll("[tabindex='0']")) other.tabIndex = -1;
  if (stop) stop.tabIndex = 0;
}

// The nearest stop on the next line. `candidates` are the stops after `from`, or those before it in reverse.
function onNextLine(from, candidates) {
  const box = (stop) => stop.getClientRects()[0];
  const middle = (stop) => box(stop).left + box(stop).width / 2;
  const sameLine = (a, b) => Math.abs(box(a).top - box(b).top) < box(a).height / 2;
  const first = candidates.find((stop) => !sameLine(from, stop));
  const line = first ? candidates.filter((stop) => sameLine(first, stop)) : [];
  return line.sort((a, b) => Math.abs(middle(a) - middle(from)) - Math.abs(middle(b) - middle(from)))[0];
}

function addArrowKeys(group) {
  group.tabIndex = -1; // Firefox would otherwise make a scrollable box a tab stop
  group.addEventListener("focusin", ({ target }) => target !== group && setTabStop(group, target));
  group.addEventListener("keydown", (event) => {
    const stops = tabStops(group);
    const at = stops.indexOf(event.target);
    const forward = group.matches(":dir(rtl)") ? -1 : 1;
    const action = {
      ArrowLeft: () => stops[at - forward]?.focus(),
      ArrowRight: () => stops[at + forward]?.focus(),
      ArrowUp: () => onNextLine(stops[at], stops.slice(0, at).reverse())?.focus(),
      ArrowDown: () => onNextLine(stops[at], stops.slice(at + 1))?.focus(),
      Home: () => stops[0].focus(),
      End: () => stops.at(-1).focus(),
    }[event.key];
    if (at < 0 || event.altKey || event.metaKey) return;
    if (action) {
      event.preventDefault();
      action();
    } else if (event.target.role === "button" && ["Enter", " "].includes(event.key)) {
      event.preventDefault();
      event.target.click();
    }
  });
}

// Scrolls `child` into view within `box`, without scrolling the page as scrollIntoView would.
function scrollWithin(box, child) {
  if (!child) return;
  const [outer, inner] = [box, child].map((one) => one.getBoundingClientRect());
  if (inner.top >= outer.top && inner.bottom <= outer.bottom) return;
  box.scrollTop += inner.top - outer.top - Math.max(outer.height - inner.height, 0) / 2;
}
