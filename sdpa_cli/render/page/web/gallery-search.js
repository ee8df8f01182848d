// The gallery's search, which ignores word order, case and accents.

// Letters that Unicode doesn't split into a base and an accent.
const PLAIN_LETTERS = { ς: "σ", ß: "ss", ı: "i", ł: "l", ø: "o", đ: "d", æ: "ae", œ: "oe" };

// Normalizes case, accents, quotes, dashes and white space.
function fold(text) {
  if (/^[ -~]*$/.test(text)) return text.toLowerCase().replace(/  +/g, " ");
  return text
    .replace(/[‘’‚ʼ´]/g, "'")
    .replace(/[“”„]/g, '"')
    .replace(/[‐‑–—]/g, "-")
    .replace(/[↵⇥\s]+/g, " ")
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u0640\u064b-\u065f\u0670\p{Cf}]/gu, "") // accents, and Hebrew and Arabic vowels
    .replace(/[ςßıłøđæœ]/g, (letter) => PLAIN_LETTERS[letter]);
}

// A term is a word or a "quoted phrase". With one of `fields` and a colon before it, as in
// file:notes, it is looked for only there.
function parseQuery(query, fields) {
  const terms = [];
  for (const [whole, name, phrase, word] of fold(query).matchAll(/(?:([^\s:"]+):\s*)?(?:"([^"]*)"?|(\S+))/g)) {
    const words = phrase ?? word;
    if (name === undefined || fields.has(name)) terms.push({ field: name, words, whole });
    else if (/\.\w+:\d+:?$/.test(whole)) terms.push({ field: "file", words: whole.replace(/:$/, "") }); // as errors print it
    else terms.push(...whole.split(/[\s"]+/).map((words) => ({ words })));
  }
  return terms.filter(({ words }) => words);
}

const fieldsOf = ({ file, line, answer, kept, set }) => [["file", `${file}:${line}`], ["answer", answer], ...kept, ...set];

// The text to search. Paths and the names of columns are left out, since every card would match them.
function searchText(entry) {
  const { text, summary, answer, error, warnings, kept, set } = entry;
  entry.words ??= fold([text, summary, answer, error, ...warnings, ...[...kept, ...set].map(([, cell]) => cell)].join(" | "));
  return entry.words;
}

// Folding many texts is slow, so it is done in advance, in batches that don't block the page.
function foldInBackground(entries, from = 0) {
  const step = entries.slice(from, from + 2000);
  step.forEach(searchText);
  if (step.length) setTimeout(() => foldInBackground(entries, from + step.length));
}

function matches(entry, { field, words, whole }) {
  if (!field) return searchText(entry).includes(words);
  if (searchText(entry).includes(whole)) return true; // a text may itself say "Answer: yes"
  if (field === "word" && entry.pieces.some(([text]) => fold(text) === words)) return true;
  if (field === "word" && !entry.pieces.length && hasWord(fold(entry.text), words)) return true;
  return fieldsOf(entry).some(([name, value]) => fold(name) === field && includesWholeNumbers(fold(value), words));
}

function hasWord(text, word) {
  const literal = word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  return new RegExp(`(?<![\\p{L}\\p{N}])${literal}(?![\\p{L}\\p{N}])`, "u").test(text);
}

// Like includes, except that 1 isn't found in 10 or 21.
function includesWholeNumbers(text, words) {
  const splitsNumber = (at) => at > 0 && /^\d\d$/.test(text.slice(at - 1, at + 1));
  for (let at = text.indexOf(words); at >= 0; at = text.indexOf(words, at + 1)) {
    if (!splitsNumber(at) && !splitsNumber(at + words.length)) return true;
  }
  return false;
}

// For each character, whether it is part of a match.
function matchMask(characters, terms) {
  const hits = characters.map(() => false);
  if (!terms.length) return hits;
  const pieces = characters.map(fold);
  const characterAt = pieces.flatMap((piece, index) => Array(piece.length).fill(index));
  const text = pieces.join("");
  for (const { words } of terms) {
    for (let at = text.indexOf(words); at >= 0; at = text.indexOf(words, at + words.length)) {
      hits.fill(true, characterAt[at], characterAt[at + words.length] ?? hits.length);
    }
  }
  return hits;
}

// The nodes that show a text with its matches marked. A long one is cut around the first match.
function excerpt(text, terms, length = 300) {
  const characters = [...text];
  const hits = matchMask(characters, terms.filter(({ field }) => !field || field === "word"));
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
