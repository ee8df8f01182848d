// The user's selection, which is saved in the URL's fragment.

const SETTINGS = ["level", "special", "theme"];
const initialMaps = data.canAverage ? allMaps : allMaps.slice(-1);

const state = {
  ...Object.fromEntries(SETTINGS.map((name) => [name, data.initial[name]])),
  maps: initialMaps,
  // The chosen query and key, as token indices, which stay valid when the level changes.
  from: null,
  to: null,
  hovered: null, // the row under the pointer or the keyboard focus
  cell: null, // the row and column that were hovered over last
  layout: null,
  map: null, // the mean of the chosen maps
};

const indexOfToken = ({ indices }, token) => (indices[token] >= 0 ? indices[token] : null);
const firstToken = ({ tokens }, index) => tokens[index]?.[0] ?? null;
const chosenRow = () => indexOfToken(state.layout.rows, state.from);
const chosenColumn = () => indexOfToken(state.layout.columns, state.to);
const initialToken = firstToken(layoutOf(data.initial.level, data.initial.special).rows, data.initial.word);

function readUrl() {
  const given = new URLSearchParams(location.hash.slice(1));
  const names = (given.get("heads") ?? "").split(",");
  const chosen = allMaps.filter((n) => names.includes(nameOf(n)));
  state.maps = chosen.length ? chosen.slice(0, data.canAverage ? undefined : 1) : initialMaps;
  for (const name of SETTINGS) {
    const known = [...byId(name).options].some((option) => option.value === given.get(name));
    state[name] = byId(name).value = known ? given.get(name) : data.initial[name];
  }
  const { rows, columns } = layoutOf(state.level, state.special);
  const index = (name) => (/^\d+$/.test(given.get(name)) ? Number(given.get(name)) : null);
  state.from = given.has("word") ? firstToken(rows, index("word")) : initialToken;
  state.to = canRank ? firstToken(columns, index("to")) : null;
}

function writeUrl() {
  const parts = SETTINGS.filter((name) => state[name] !== data.initial[name]).map((name) => `${name}=${state[name]}`);
  if (state.maps !== initialMaps) parts.unshift(`heads=${state.maps.map(nameOf)}`);
  if (chosenRow() !== indexOfToken(state.layout.rows, initialToken)) parts.push(`word=${chosenRow() ?? "none"}`);
  if (chosenColumn() !== null) parts.push(`to=${chosenColumn()}`);
  // A notebook's iframe has no URL to update.
  if (location.protocol !== "about:") history.replaceState(null, "", `#${parts.join("&")}`);
}
