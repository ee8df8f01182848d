// Rank the heads by the link between the two chosen words, with the numbers and rules of `sdpa find`.

const RANKED_HEADS = 10;
const POSITIONAL_SHARE = 0.5; // as in analysis/find.py
const singleHeads = allMaps.filter((n) => data.maps[n].layer !== null && data.maps[n].head !== null);
const canRank = data.view !== "rollout" && singleHeads.length > 1;

// Whether i → j is a link to a neighbour that head n makes from most other words too.
function isPositional(n, i, j, weight) {
  const { layout } = state;
  const isWord = (index) => (layout.rows.parts[index] ?? "special") !== "special";
  if (!data.rowsAreColumns || Math.abs(j - i) !== 1 || !isWord(j)) return false;
  const others = [...layout.rows.parts.keys()].filter((row) => row !== i && isWord(row) && isWord(row + j - i));
  const meanAtOffset = sum(others.map((row) => cellOf(n, layout, row, row + j - i) ?? 0)) / Math.max(others.length, 1);
  return meanAtOffset >= POSITIONAL_SHARE * Math.max(weight, 0.5);
}

// The heads in which the link isn't masked, the strongest first.
function rankHeads(i, j) {
  const links = singleHeads.map((n) => ({ n, weight: cellOf(n, state.layout, i, j) }));
  return links.filter(({ weight }) => weight !== null).sort((a, b) => b.weight - a.weight);
}

function scoreThumbnails(links) {
  byId("thumbnails").classList.toggle("scored", links.length > 0);
  thumbnails.forEach((tile, n) => {
    const rank = links.findIndex((link) => link.n === n);
    const weight = links[rank]?.weight;
    tile.title = tile.ariaLabel = data.maps[n].name + (rank < 0 ? "" : `: ${fixed(weight)}, rank ${rank + 1}`);
    tile.lastChild.textContent = rank < 0 ? "" : short(weight, links[0].weight < 0.03 ? 3 : 2);
    setFill(tile.lastChild, rank < 0 ? null : colourAt(weight / (links[0].weight || 1)));
  });
}

function rankedItem({ n, weight, neighbour }, rank, top) {
  const number = element("span", {}, fixed(weight));
  setFill(number, colourAt(weight / (top || 1)));
  const onclick = (event) => chooseMaps([n], event);
  const button = element("button", { title: data.maps[n].name, tabIndex: -1, onclick }, element("b", {}, nameOf(n)), number);
  if (neighbour) button.append(element("i", {}, "neighbour"));
  button.dataset.ranked = nameOf(n);
  return element("li", {}, element("small", {}, `no. ${rank}`), button);
}

function rankingNotes(listed, i, j) {
  if (!listed.length) {
    const isAhead = data.causal && !data.cross && (!data.rowsAreColumns || j > i);
    return [isAhead ? "None: a decoder looks only backwards. Swap the two words." : "None: that word lies outside the sliding window of these layers."];
  }
  const notes = [];
  if (data.sink && j === 0) {
    notes.unshift("This word is an attention sink, so many heads seem to link to it. For the ranking that sdpa find gives, make the page with --bos.");
  }
  if (listed.some(({ neighbour }) => neighbour)) {
    notes.push("neighbour: this head looks at the next or previous position from most words, whatever is there.");
  }
  if (data.view === "weights" && !data.cross) {
    notes.push(`To see which other words make the first head look there, run sdpa why on this text with --from, --to and --at ${nameOf(listed[0].n)}.`);
  }
  if (data.bits === 8) notes.push("This large page rounds its weights, so close heads may change places.");
  return notes;
}

function showRanking() {
  const [i, j] = [chosenRow(), chosenColumn()];
  const hasLink = i !== null && j !== null;
  const links = hasLink ? rankHeads(i, j) : [];
  scoreThumbnails(links);
  byId("ranking").hidden = !hasLink;
  byId("legend").textContent = links.length ? "that link in each head" : "on a √ scale";
  if (!hasLink) return;

  const listed = links.slice(0, RANKED_HEADS).map((link) => ({ ...link, neighbour: isPositional(link.n, i, j, link.weight) }));
  const [from, to] = [state.layout.rows.names[i], state.layout.columns.names[j]].map(bidiIsolate);
  byId("question").replaceChildren("Heads in which “", from, "” attends to “", to, "”", data.view === "contribution" ? ", by contribution" : "");
  byId("ranked").replaceChildren(...listed.map((link, n) => rankedItem(link, n + 1, links[0].weight)));
  byId("ranked").scrollLeft = byId("heads").scrollTop = 0; // so that the best is seen first
  byId("caveat").textContent = rankingNotes(listed, i, j).join(" ");
  setTabStop(byId("ranked"), tabStops(byId("ranked"))[0]);
  markChosenMaps();
}
