// What is chosen, and how the address keeps it.

const SETTINGS = ["level", "special", "theme"];
const openingMaps = data.averages ? everyMap : everyMap.slice(-1);

const state = {
  ...Object.fromEntries(SETTINGS.map((name) => [name, data.opening[name]])),
  maps: openingMaps,
  // The two chosen words. Each is held as a token, which is the same at any level.
  from: null,
  to: null,
  pointed: null, // the row that is previewed
  cell: null, // the row and column that were pointed at last
  layout: null,
  map: null, // the mean of the chosen maps
};

const placeOf = ({ places }, token) => (places[token] >= 0 ? places[token] : null);
const tokenOf = ({ tokens }, place) => tokens[place]?.[0] ?? null;
const chosenRow = () => placeOf(state.layout.rows, state.from);
const chosenColumn = () => placeOf(state.layout.columns, state.to);
const openingToken = tokenOf(layoutOf(data.opening.level, data.opening.special).rows, data.opening.word);

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const names = (given.get("heads") ?? "").split(",");
  const chosen = everyMap.filter((n) => names.includes(nameOf(n)));
  state.maps = chosen.length ? chosen.slice(0, data.averages ? undefined : 1) : openingMaps;
  for (const name of SETTINGS) {
    const known = [...byId(name).options].some((option) => option.value === given.get(name));
    state[name] = byId(name).value = known ? given.get(name) : data.opening[name];
  }
  const { rows, columns } = layoutOf(state.level, state.special);
  const place = (name) => (/^\d+$/.test(given.get(name)) ? Number(given.get(name)) : null);
  state.from = given.has("word") ? tokenOf(rows, place("word")) : openingToken;
  state.to = canRank ? tokenOf(columns, place("to")) : null;
}

function writeAddress() {
  const parts = SETTINGS.filter((name) => state[name] !== data.opening[name]).map((name) => `${name}=${state[name]}`);
  if (String(state.maps) !== String(openingMaps)) parts.unshift(`heads=${state.maps.map(nameOf)}`);
  if (chosenRow() !== placeOf(state.layout.rows, openingToken)) parts.push(`word=${chosenRow() ?? "none"}`);
  if (chosenColumn() !== null) parts.push(`to=${chosenColumn()}`);
  // A notebook's frame has no address of its own.
  if (location.protocol !== "about:") history.replaceState(null, "", `#${parts.join("&")}`);
}
