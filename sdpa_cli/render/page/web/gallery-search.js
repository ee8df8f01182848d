// Finding words as people type them: in any order, in any case, and without accents.

function folded(text) {
  if (/^[ -~]*$/.test(text)) return text.toLowerCase();
  return text
    .replace(/[‘’‚ʼ´]/g, "'")
    .replace(/[“”„]/g, '"')
    .replace(/[‐‑–—]/g, "-")
    .replace(/[↵⇥]/g, " ")
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\u0300-\u036f\p{Cf}]/gu, "")
    .replaceAll("ς", "σ")
    .replaceAll("ß", "ss");
}

// A term is a word or a "quoted phrase". With one of `fields` and a colon before it, as in
// file:notes, it is looked for only there.
function termsOf(query, fields) {
  const terms = [];
  for (const [whole, name, phrase, word] of folded(query).matchAll(/(?:([^\s:"]+):\s*)?(?:"([^"]*)"?|(\S+))/g)) {
    const words = phrase ?? word;
    if (name === undefined || fields.has(name)) terms.push({ field: name, words });
    else terms.push(...whole.split(/[\s"]+/).map((words) => ({ words })));
  }
  return terms.filter(({ words }) => words);
}

const fieldsOf = ({ file, line, answer, kept, set }) => [["file", `${file}:${line}`], ["answer", answer], ...kept, ...set];

// Paths and the names of columns are left out, since every card would match them.
function wordsOf(entry) {
  const { text, summary, answer, error, warnings, kept, set } = entry;
  entry.words ??= folded([text, summary, answer, error, ...warnings, ...[...kept, ...set].map(([, cell]) => cell)].join(" | "));
  return entry.words;
}

// Folding many texts takes a while, so it is done ahead, in steps too short to be felt.
function foldAhead(entries, from = 0) {
  const step = entries.slice(from, from + 2000);
  step.forEach(wordsOf);
  if (step.length) setTimeout(() => foldAhead(entries, from + step.length));
}

function matches(entry, { field, words }) {
  if (!field) return wordsOf(entry).includes(words);
  return fieldsOf(entry).some(([name, value]) => folded(name) === field && folded(value).includes(words));
}

// Where the terms stand among some characters: true for each one that is part of a match.
function hitsIn(characters, terms) {
  const hits = characters.map(() => false);
  if (!terms.length) return hits;
  const pieces = characters.map(folded);
  const owners = pieces.flatMap((piece, index) => Array(piece.length).fill(index));
  const text = pieces.join("");
  for (const { words } of terms) {
    for (let at = text.indexOf(words); at >= 0; at = text.indexOf(words, at + words.length)) {
      hits.fill(true, owners[at], owners[at + words.length] ?? hits.length);
    }
  }
  return hits;
}

// The nodes that show a text with its matches marked. A long one is cut around the first match.
function excerpt(text, terms, length = 300) {
  const characters = [...text];
  const hits = hitsIn(characters, terms.filter(({ field }) => !field));
  const first = hits.indexOf(true);
  const start = first < length - 40 ? 0 : Math.max(Math.min(first - length / 3, characters.length - length), 0);
  const end = Math.min(start + length, characters.length);
  const nodes = [];
  for (let from = start, to = start; from < end; from = to) {
    while (to < end && hits[to] === hits[from]) to++;
    const run = characters.slice(from, to).join("");
    nodes.push(hits[from] ? element("mark", {}, run) : run);
  }
  return [start ? "…" : "", ...nodes, end < characters.length ? "…" : ""];
}
