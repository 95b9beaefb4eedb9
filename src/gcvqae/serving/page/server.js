// Asking the server. A panel only ever shows the answer to its present question, from the model that the header names.

const PATIENCE_SECONDS = 15;
const HEALTH_SECONDS = 2;
const server = {version: null, key: "", isLocked: false, isDown: false};
const questions = new Map();  // by panel

// An integer id past 2^53 would be rounded as a number, so ids are kept as they are spelled.
function keepIds(name, value, context) {
  return name.endsWith("_id") && typeof value === "number" ? context?.source ?? String(value) : value;
}

// A header holds bytes, so a key with an accent goes as its UTF-8.
function asHeader(text) {
  return String.fromCharCode(...new TextEncoder().encode(text));
}

async function ask(path, body, seconds = PATIENCE_SECONDS) {
  const key = server.key;
  const headers = {"Content-Type": "application/json", ...(key && {Authorization: "Bearer " + asHeader(key)})};
  const settings = {headers, cache: "no-store", signal: AbortSignal.timeout(1000 * seconds)};
  let response, reply;
  try {
    response = await fetch(path, body ? {...settings, method: "POST", body: JSON.stringify(body)} : settings);
    reply = JSON.parse(await response.text(), keepIds);
  } catch (error) {
    if (error.name === "TimeoutError") throw new Error(`The server gave no answer in ${seconds} seconds.`);
    throw new Error(response ? `The server's answer (${response.status}) cannot be read.` : "The server cannot be reached.");
  }
  if (response.status === 401 && key === server.key) askForKey(key);
  if (!response.ok) throw Object.assign(new Error(reply.detail), {isFinal: response.status < 500});
  return reply;
}

function askForKey(refused) {
  server.isLocked = true;
  byId("key-advice").textContent = refused ? "That key is wrong. Try another." : "This server needs its API key.";
  render();
  byId("key").focus();
}

function useKey(key) {
  Object.assign(server, {key: key.trim(), isLocked: false});
  questions.clear();
  render();
}

function useVersion(version) {
  if (version === server.version) return;
  server.version = version;
  questions.clear();
  render();
}

// Fills a panel with draw(reply). Its old contents go at once, so that they never stand beside another question.
async function show(id, path, body, draw) {
  const text = JSON.stringify([path, body]);
  if (questions.get(id)?.text === text) return questions.get(id).redraw?.(draw);
  const question = {text};
  const panel = byId(id);
  const isCurrent = () => questions.get(id) === question;
  questions.set(id, question);
  panel.replaceChildren(quiet("Loading…"));
  try {
    const reply = await ask(path, body);
    if (isCurrent()) useVersion(reply.model_version);
    if (!isCurrent()) return;
    question.redraw = how => panel.replaceChildren(...[how(reply)].flat().filter(Boolean));
    question.redraw(draw);
  } catch (error) {
    if (!isCurrent()) return;
    question.mayBeRetried = !error.isFinal;
    panel.replaceChildren(element("p", {className: "failure"}, error.message), error.isFinal ? "" : button("Try again", retry));
  }
}

// Fills a panel that has nothing to ask.
function showPlain(id, ...children) {
  questions.delete(id);
  byId(id).replaceChildren(...children);
}

function retry() {
  for (const [id, question] of questions) {
    if (question.mayBeRetried) questions.delete(id);
  }
  render();
}

async function watchHealth() {
  let problem = "";
  try {
    const health = await ask("health", null, 2 * HEALTH_SECONDS);
    if (health.reload_error) problem = `A newer file was refused, so this is still the earlier one. ${health.reload_error}`;
    useVersion(health.model_version);
    if (server.isDown) retry();
    server.isDown = false;
  } catch (error) {
    problem = error.message;
    server.isDown = true;
  }
  Object.assign(byId("problem"), {textContent: problem, hidden: !problem});
  setTimeout(watchHealth, 1000 * HEALTH_SECONDS);
}
