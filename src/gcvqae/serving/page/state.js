// All that decides the view is in the link, after the #, which a browser never sends to a server. The key is not.
"use strict";

const RULE_KINDS = {only: "Only", except: "Except", max_per: "At most", deny: "Never"};
const LENGTHS = ["5", "10", "20", "50"];

function currentState() {
  const link = new URLSearchParams(location.hash.slice(1));
  return {
    view: ["item", "model"].includes(link.get("view")) ? link.get("view") : "lists",
    user: link.get("user") ?? "",
    item: link.get("item") ?? "",
    search: link.get("search") ?? "",
    cart: link.getAll("cart"),
    rules: [...link].filter(([kind]) => Object.hasOwn(RULE_KINDS, kind)),
    seen: link.has("seen"),
    k: LENGTHS.includes(link.get("k")) ? link.get("k") : "10",
  };
}

function linkTo(changes) {
  const state = {...currentState(), ...changes};
  const single = {
    view: state.view === "lists" ? "" : state.view,
    user: state.user,
    item: state.item,
    search: state.search,
    seen: state.seen ? "1" : "",
    k: state.k === "10" ? "" : state.k,
  };
  const filled = Object.entries(single).filter(([, value]) => value);
  return "#" + new URLSearchParams([...filled, ...state.cart.map(item => ["cart", item]), ...state.rules]);
}

function go(changes) {
  location.hash = linkTo(changes);
}

// For typing, which should not fill the browser's history.
function replaceWith(changes) {
  history.replaceState(null, "", linkTo(changes));
  render();
}
