// Builds and updates elements. A string only ever becomes a text node, so it cannot become markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Changes only what differs, so that a selection and the focus outlast an update.
function update(parent, children) {
  children.forEach((fresh, nth) => {
    const old = parent.childNodes[nth];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old.nodeType !== Node.TEXT_NODE) updateElement(old, fresh);
    else if (old.data !== fresh.data) old.data = fresh.data;
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function updateElement(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  update(old, [...fresh.childNodes]);
}

// Each level has a shape as well as a colour.
const MARKS = {
  good: "M8 1a7 7 0 1 0 0 14A7 7 0 0 0 8 1M5 8.2l2 2 4-4.4",
  busy: "M8 1l6 2v5c0 3.5-2.5 6-6 7-3.5-1-6-3.5-6-7V3zM5.5 8l1.8 1.8L10.5 6",
  warn: "M8 1.5l7 12.5H1zM8 6v4M8 12v.01",
  bad: "M5 1h6l4 4v6l-4 4H5l-4-4V5zM5.5 5.5l5 5M10.5 5.5l-5 5",
  idle: "M8 1a7 7 0 1 0 0 14A7 7 0 0 0 8 1M5 8h6",
};

const mark = (level) =>
  svg("svg", { class: "mark", viewBox: "0 0 16 16", "aria-hidden": true },
    svg("path", { d: MARKS[level] }));
