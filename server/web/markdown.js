// Renders Markdown as DOM nodes. Text is only ever added as text, so nothing that a model writes can become markup.

const DEEPEST = 8;
const ITEM = /^(\s*)([-*+]|\d{1,9}[.)])\s+(.*)/;
const FENCE = /^\s*(`{3,}|~{3,})/;
const HEADING = /^(#{1,6})\s+(.*)/;
const RULE = /^\s*([-*_])(\s*\1){2,}\s*$/;
const QUOTE = /^\s*> ?/;
const SPAN = /`([^`]+)`|\*\*(\S.{0,500}?)\*\*|\*([^\s*][^*\n]{0,500})\*|\b_([^\s_][^_\n]{0,500})_\b|~~(\S.{0,500}?)~~|!?\[([^\]\n]{1,500})\]\(([^\s)]{1,2000})\)/g;

export function element(tag, ...children) {
  const node = document.createElement(tag);
  for (const child of children.flat()) node.append(child);
  return node;
}

function link(label, target) {
  if (!/^(https?:\/\/|mailto:)/i.test(target)) return label;
  return Object.assign(element("a", label), { href: target, title: target, target: "_blank", rel: "noopener noreferrer" });
}

function spans(text) {
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(SPAN)) {
    const [whole, code, strong, starred, underscored, struck, label, target] = match;
    nodes.push(text.slice(end, match.index));
    if (code) nodes.push(element("code", code));
    else if (label) nodes.push(link(label, target));
    else nodes.push(element(strong ? "strong" : struck ? "del" : "em", spans(strong ?? struck ?? starred ?? underscored)));
    end = match.index + whole.length;
  }
  return [...nodes, text.slice(end)];
}

function row(tag, line) {
  return element("tr", line.trim().replace(/^\||\|$/g, "").split("|").map((cell) => element(tag, spans(cell.trim()))));
}

export function render(text, depth = 0) {
  if (depth > DEEPEST) return [element("p", text)];
  const lines = text.split(/\r?\n/);
  const nodes = [];
  let at = 0;
  const takeWhile = (wanted) => {
    const start = at;
    while (at < lines.length && wanted(lines[at])) at += 1;
    return lines.slice(start, at);
  };
  const list = ([, indent, mark]) => {
    const isNumbered = (mark) => /\d/.test(mark);
    const node = isNumbered(mark) ? Object.assign(element("ol"), { start: parseInt(mark) }) : element("ul");
    for (let item; (item = ITEM.exec(lines[at] ?? "")) && isNumbered(item[2]) === isNumbered(mark); ) {
      at += 1;
      const margin = new RegExp(`^ {0,${Math.min(indent.length + item[2].length + 1, 99)}}`);
      const within = takeWhile((line) => !line.trim() || line.startsWith(`${indent}  `)).map((line) => line.replace(margin, ""));
      node.append(element("li", render([item[3], ...within].join("\n"), depth + 1)));
    }
    return node;
  };

  while (at < lines.length) {
    const line = lines[at];
    const [fence, heading, item] = [FENCE, HEADING, ITEM].map((pattern) => pattern.exec(line));
    if (QUOTE.test(line)) {
      const quoted = takeWhile((next) => QUOTE.test(next)).map((next) => next.replace(QUOTE, ""));
      nodes.push(element("blockquote", render(quoted.join("\n"), depth + 1)));
      continue;
    }
    if (item && !RULE.test(line)) {
      nodes.push(list(item));
      continue;
    }
    at += 1;
    if (fence) {
      nodes.push(element("pre", element("code", takeWhile((next) => !next.trim().startsWith(fence[1])).join("\n"))));
      at += 1;
    } else if (heading) {
      nodes.push(element(`h${heading[1].length}`, spans(heading[2])));
    } else if (RULE.test(line)) {
      nodes.push(element("hr"));
    } else if (line.includes("|") && /^[\s|:-]+$/.test(lines[at] ?? "") && lines[at].includes("-")) {
      at += 1;
      nodes.push(element("table", row("th", line), takeWhile((next) => next.includes("|")).map((next) => row("td", next))));
    } else if (line.trim()) {
      const goesOn = (next) => next.trim() && !next.startsWith("|") && ![FENCE, HEADING, ITEM, RULE, QUOTE].some((block) => block.test(next));
      nodes.push(element("p", spans([line, ...takeWhile(goesOn)].join("\n"))));
    }
  }
  return nodes;
}
