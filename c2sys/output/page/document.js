"use strict";
const ROW_HEIGHT = 22, NARROWEST = 0.001;

function parse([name, count, isSyscall, children], parent) {
  const node = {name, count, isSyscall, parent};
  node.children = children.map(child => parse(child, node));
  return node;
}

function hue(name) {
  return 10 + [...name].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 997, 0) % 40;
}

function setUp(card) {
  const root = parse(JSON.parse(card.dataset.tree), null);
  const frames = card.querySelector(".frames"), search = card.querySelector("input");
  let focus = root;
  const share = count => `${count} ${card.dataset.unit}, ${(100 * count / (root.count || 1)).toFixed(1)}%`;
  const isMatch = node => search.value && node.parent && node.name.toLowerCase().includes(search.value.toLowerCase());
  const matched = node => isMatch(node) ? node.count : node.children.reduce((sum, child) => sum + matched(child), 0);

  function box(node, depth, left, width) {
    const frame = document.createElement("div");
    frame.className = `frame${node.isSyscall ? " syscall" : ""}${isMatch(node) ? " match" : ""}`;
    frame.style.cssText = `top:${depth * ROW_HEIGHT}px;left:${100 * left}%;width:${100 * width}%;--hue:${hue(node.name)}`;
    frame.textContent = node.name;
    frame.title = `${node.name}: ${share(node.count)}`;
    frame.tabIndex = 0;
    frame.onmouseenter = () => { card.querySelector(".detail").textContent = frame.title; };
    frame.onclick = () => { focus = node; draw(); };
    frame.onkeydown = event => { if (event.key === "Enter") frame.click(); };
    frames.append(frame);
  }

  function branch(node, depth, left) {
    const width = node.count / (focus.count || 1);
    if (width < NARROWEST) return depth;
    box(node, depth, left, width);
    let rows = depth + 1;
    for (const child of node.children) {
      rows = Math.max(rows, branch(child, depth + 1, left));
      left += child.count / focus.count;
    }
    return rows;
  }

  function draw() {
    const ancestors = [];
    for (let node = focus.parent; node; node = node.parent) ancestors.unshift(node);
    frames.replaceChildren();
    ancestors.forEach((node, depth) => box(node, depth, 0, 1));
    frames.style.height = `${branch(focus, ancestors.length, 0) * ROW_HEIGHT}px`;
    card.querySelector(".matches").textContent = search.value ? `Matched ${share(matched(root))}` : "";
  }

  search.oninput = draw;
  card.querySelector("button").onclick = () => { focus = root; draw(); };
  draw();
}

document.querySelectorAll(".flame").forEach(setUp);
