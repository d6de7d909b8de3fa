"use strict";
// Talking to the service.

class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

// A browser never sends a URL's fragment to the server, and we take it out of the history too.
function tokenFromAddress() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) {
    sessionStorage.setItem("token", given);
    history.replaceState(null, "", location.pathname);
  }
}

// JavaScript's numbers would round an integer beyond 2^53, so those become text.
function parseExactly(text) {
  const stringOrNumber = /"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g;
  const isWide = (token) => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
  return JSON.parse(text.replace(stringOrNumber, (token) => (isWide(token) ? `"${token}"` : token)));
}

async function call(path, body) {
  const response = await fetch(`v1/${path}`, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${sessionStorage.getItem("token")}` },
    body: body && JSON.stringify(body),
  });
  const text = await response.text();
  if (response.ok) return parseExactly(text);
  throw new Refusal(text.startsWith("{") ? JSON.parse(text).message : text, response.status);
}

// An answer's rows as objects, with the length of the whole answer.
async function records(request) {
  const { columns, rows, length } = await call("query", request);
  const found = rows.map((row) => Object.fromEntries(columns.map((name, i) => [name, row[i]])));
  return { found, length };
}
