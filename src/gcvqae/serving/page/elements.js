// The pieces that views are made of. Text from the model only ever becomes a text node.

const byId = id => document.getElementById(id);
const quiet = text => element("p", {className: "quiet"}, text);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const nameOf = item => item.title ?? item.item_id;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(child => child || child === 0));
  return made;
}

function button(label, action, description = label) {
  return element("button", {type: "button", title: description, ariaLabel: description, onclick: action}, label);
}

// With its id, since two items may have one title.
function itemLink(item) {
  const link = element("a", {href: linkTo({view: "item", item: item.item_id})}, element("bdi", {}, nameOf(item)));
  return item.title == null ? [link] : [link, " ", element("bdi", {className: "id"}, item.item_id)];
}

function userLink(user) {
  return element("a", {href: linkTo({view: "lists", user: user.user_id})}, element("bdi", {}, user.user_id));
}

function cartButton(item, label = "+") {
  const add = () => go({view: "lists", cart: [...currentState().cart.filter(id => id !== item.item_id), item.item_id]});
  return button(label, add, `Add ${nameOf(item)} to the cart`);
}

function itemList(items, noteOf = () => "") {
  return element("ol", {className: "entries"}, items.map(item => element("li", {},
    item.rank && element("span", {className: "rank"}, item.rank),
    element("div", {}, itemLink(item), element("small", {}, noteOf(item))),
    cartButton(item),
  )));
}

function chips(contents) {
  return element("ul", {className: "chips"}, contents.map(parts => element("li", {}, parts)));
}

function facts(pairs) {
  return element("dl", {}, pairs.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
}

function table({caption, header, rows}) {
  const row = (tag, cells) => element("tr", {}, cells.map(cell => element(tag, {}, cell)));
  return element("table", {}, element("caption", {}, caption), row("th", header), rows.map(cells => row("td", cells)));
}
