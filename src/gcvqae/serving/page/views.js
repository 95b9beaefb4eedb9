// What each view asks and shows.

const MATCHES = 8;
const RULE_EXAMPLES = {only: "brand=Acme, or price<20", except: "in_stock=false", max_per: "brand=2", deny: "An item's id"};
const pathOf = (kind, id, what) => `${kind}/${encodeURIComponent(id)}/${what}`;
const ruleText = ([kind, rule]) => `${RULE_KINDS[kind]} ${rule}`;
const notesOf = reply => (reply.notes ?? []).map(note => element("p", {className: "failure"}, note));

function render() {
  const state = currentState();
  byId("version").textContent = server.version ? `model ${server.version}` : "";
  byId("unlock").hidden = !server.isLocked;
  Object.assign(byId("main"), {hidden: server.isLocked || !server.version, className: state.view});
  for (const view of ["lists", "item", "model"]) {
    Object.assign(byId("to-" + view), {href: linkTo({view}), ariaCurrent: view === state.view ? "page" : null});
  }
  for (const part of document.querySelectorAll("[data-views]")) {
    const awaitsItem = state.view === "item" && !state.item && !part.querySelector("#details, #search");
    part.hidden = !part.dataset.views.split(" ").includes(state.view) || awaitsItem;
  }
  if (byId("main").hidden) return;
  showControls(state);
  showModel();
  if (state.view !== "model") showMatches(state);
  if (state.view === "lists") showLists(state);
  if (state.view === "item") showItem(state);
}

function showControls(state) {
  if (byId("search").value !== state.search) byId("search").value = state.search;
  byId("seen").checked = state.seen;
  byId("length").value = state.k;
  byId("rule").placeholder = RULE_EXAMPLES[byId("rule-kind").value];
  const remove = rule => button("×", () => go({rules: state.rules.filter(other => other !== rule)}), `Remove ${ruleText(rule)}`);
  showPlain("rules", state.rules.length ? chips(state.rules.map(rule => [ruleText(rule), remove(rule)])) : "");
}

function showModel() {
  show("model", "model", null, model => {
    byId("columns").replaceChildren(...model.columns.map(column => element("option", {value: column + "="})));
    const sizes = [counted(model.users, "user"), counted(model.items, "item"), counted(model.events, "event")];
    return [
      element("h2", {}, `The model ${model.model}`),
      facts([["It holds", sizes.join(", ")], ["Columns for rules", model.columns.join(", ") || "none"]]),
      ...model.notes.map(quiet),
      ...model.validation.map(table),
    ];
  });
}

function showMatches(state) {
  show("matches", "items?" + new URLSearchParams({q: state.search, k: MATCHES}), null, ({items, total}) => [
    itemList(items),
    !total && quiet("No item matches."),
    total > items.length && quiet(`The ${items.length} most liked of ${counted(total, "item")}. Add words to see others.`),
  ]);
}

function showUsers() {
  show("users", "users?" + new URLSearchParams({q: byId("user").value.trim(), k: MATCHES}), null, ({users, total}) => [
    chips(users.map(userLink)),
    quiet(total ? `${users.length} of ${counted(total, "user")}` : "No user matches."),
  ]);
}

function listRequest(state, rules) {
  const request = {user_id: state.user || null, history: state.cart, k: Number(state.k), include_seen: state.seen};
  for (const [kind, rule] of rules) request[kind] = [...request[kind] ?? [], rule];
  return request;
}

function showLists(state) {
  showUsers();
  const anonymous = button("×", () => go({user: ""}), "Show a visitor who has no history");
  byId("who").replaceChildren(...state.user ? ["User ", element("bdi", {}, state.user), " ", anonymous] : ["A new visitor"]);
  showCart(state);
  show("recommended", "recommendations", {...listRequest(state, state.rules), explain: true}, list => [
    element("h2", {}, list.personal || !list.items.length ? "Recommended" : "Popular"),
    ...notesOf(list),
    list.items.length ? itemList(list.items, reasonsOf) : quiet("No item may be listed."),
  ]);
  showEffects(state);
  if (state.user) show("timeline", pathOf("users", state.user, "events"), null, timeline);
  else showPlain("timeline", quiet("Look up a user to see what they did."));
}

function reasonsOf(item) {
  const reasons = item.reasons ?? [];
  const causes = reasons.filter(why => !why.reason).map(nameOf);
  const inWords = reasons.filter(why => why.reason).map(why => why.reason);
  return [...inWords, ...causes.length ? ["because of " + causes.join(", ")] : []].join("; ");
}

function showCart(state) {
  if (!state.cart.length) return showPlain("cart", quiet("The cart is empty. Press + beside an item to see how the list responds."));
  const remove = item => button("×", () => go({cart: state.cart.filter(id => id !== item.item_id)}), `Remove ${nameOf(item)}`);
  const draw = items => [quiet("In the cart:"), chips(items.map(item => [...itemLink(item), remove(item)]))];
  show("cart", "scores", {items: state.cart}, reply => draw(reply.scores));
}

// One batch, so that every list is from the same model: with all the rules, and then without each.
function showEffects(state) {
  if (!state.rules.length) return showPlain("effects");
  const lacking = state.rules.map(rule => state.rules.filter(other => other !== rule));
  const requests = [state.rules, ...lacking].map(rules => listRequest(state, rules));
  show("effects", "recommendations/batch", {requests}, ({lists: [withAll, ...withoutEach]}) => {
    const listed = new Set(withAll.items.map(item => item.item_id));
    return withoutEach.flatMap((list, place) => {
      const keptOut = list.items.filter(item => !listed.has(item.item_id));
      const effect = keptOut.length ? `keeps out ${keptOut.length} of the top ${list.items.length}` : "changes nothing here";
      return [element("h3", {}, `${ruleText(state.rules[place])} ${effect}`), chips(keptOut.map(itemLink))];
    });
  });
}

function timeline({events, total}) {
  const byDay = new Map();
  for (const event of [...events].reverse()) {
    const day = event.time?.slice(0, 10) ?? "No date";
    byDay.set(day, [...byDay.get(day) ?? [], event]);
  }
  const noteOf = event => [
    event.event,
    event.rating != null && `rated ${+event.rating.toPrecision(6)}`,
    event.weight != null && `× ${+event.weight.toPrecision(6)}`,
    !event.liked && "not liked",
  ].filter(Boolean).join(", ");
  return [
    quiet(total > events.length ? `The latest ${events.length} of ${counted(total, "event")}` : counted(total, "event")),
    ...[...byDay].flatMap(([day, ofDay]) => [element("h3", {}, day), itemList(ofDay, noteOf)]),
  ];
}

function showItem(state) {
  if (!state.item) return showPlain("details", quiet("Find an item and open it, to see what is like it and what is bought with it."));
  const settings = "?" + new URLSearchParams([["k", state.k], ...state.rules]);
  const listOr = (ifNone, noteOf) => reply => [...notesOf(reply), reply.items.length ? itemList(reply.items, noteOf) : quiet(ifNone)];
  show("details", pathOf("items", state.item, "details"), null, item => [
    element("h2", {}, element("bdi", {}, nameOf(item))),
    facts([["id", item.item_id], ["liked by", counted(item.likes, "user")], ...Object.entries(item.attributes)]),
    cartButton(item, "Add to the cart"),
  ]);
  show("similar", pathOf("items", state.item, "similar") + settings, null, listOr("No item may be listed."));
  show("together", pathOf("items", state.item, "together") + settings, null,
    listOr("Nothing that may be listed has shared a basket with it.", item => `in ${counted(item.support, "basket")} with it`));
  const chanceOf = user => `${+(100 * user.score).toPrecision(2)}%${user.seen ? ", had it before" : ""}`;
  show("audience", pathOf("items", state.item, "audience") + `?k=${state.k}`, null, ({users}) => users.length
    ? chips(users.map(user => [userLink(user), element("span", {className: "id"}, chanceOf(user))]))
    : quiet("Every user has seen it."));
}

function onSubmit(id, action) {
  byId(id).onsubmit = event => {
    event.preventDefault();
    action();
  };
}

// The first click may have moved another item under the pointer.
addEventListener("click", event => {
  if (event.detail > 1 && event.target.closest("a, button")) {
    event.preventDefault();
    event.stopPropagation();
  }
}, true);
addEventListener("hashchange", event => {
  render();
  const [before, now] = [event.oldURL, event.newURL].map(url => new URLSearchParams(new URL(url).hash.slice(1)));
  const opensAnother = ["user", "item"].some(name => now.get(name) && now.get(name) !== before.get(name));
  if (opensAnother) byId("content").scrollIntoView();  // on a phone it is below the search
});
onSubmit("unlock", () => useKey(byId("key").value));
onSubmit("find-user", () => go({user: byId("user").value.trim()}));
onSubmit("add-rule", () => {
  go({rules: [...currentState().rules, [byId("rule-kind").value, byId("rule").value.trim()]]});
  byId("rule").value = "";
});
byId("user").oninput = showUsers;
byId("search").oninput = () => replaceWith({search: byId("search").value});
byId("seen").onchange = () => go({seen: byId("seen").checked});
byId("length").onchange = () => go({k: byId("length").value});
byId("rule-kind").onchange = render;
render();
watchHealth();
