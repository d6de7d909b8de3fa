// The two canvases.

const PALETTE = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
const NO_VALUE = 255;
const OUTLINES = {
  chunks: { color: "rgba(255, 255, 255, .45)", width: 1, dash: [] },
  hits: { color: "#ff3b30", width: 4, dash: [] },
  tags: { color: "#ff9f0a", width: 2, dash: [5, 3] },
};

function colorOf(level) {
  if (level === NO_VALUE) return [228, 231, 236];
  const place = (level / NO_VALUE) * (PALETTE.length - 1);
  const below = Math.floor(place);
  return PALETTE[below].map((part, i) => part + (PALETTE[below + 1][i] - part) * (place - below));
}

function shown(value) {
  if (value === null) return "–";
  if (Array.isArray(value)) return `(${value.map(shown).join(", ")})`;
  const isFraction = typeof value === "number" && !Number.isInteger(value);
  return String(isFraction ? Number(value.toPrecision(7)) : value);
}

function cleared(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  return { pen, width, height };
}

function label(pen, text, x, y, align) {
  pen.fillStyle = "#5d6878";
  pen.textAlign = align;
  pen.fillText(text, x, y);
}

function bitmapOf(levels, width, height) {
  const image = new ImageData(width, height);
  levels.forEach((level, i) => image.data.set([...colorOf(level), 255], 4 * i));
  const bitmap = new OffscreenCanvas(width, height);
  bitmap.getContext("2d").putImageData(image, 0, 0);
  return bitmap;
}

// The plane's first axis runs down, as an array prints. `boxes` has a list for each kind of outline.
function drawSlice(canvas, picture, axes, boxes) {
  const { pen, width, height } = cleared(canvas);
  const [down, across] = [undefined, undefined, ...axes].slice(-2);
  const ends = (box, axis) => (axis === undefined ? [0, 1] : [box.start[axis], box.stop[axis]]);
  const [[top, bottom], [left, right]] = [ends(picture.box, down), ends(picture.box, across)];
  const [x0, y0, roomX, roomY] = [44, 8, width - 140, height - 30];
  const fit = Math.min(roomX / (right - left), roomY / (bottom - top));
  const w = Math.max(fit * (right - left), roomX / 4);
  const h = Math.max(fit * (bottom - top), roomY / 4);
  const x = (index) => x0 + ((index - left) / (right - left)) * w;
  const y = (index) => y0 + ((index - top) / (bottom - top)) * h;

  pen.save();
  pen.beginPath();
  pen.rect(x0, y0, w, h);
  pen.clip();
  pen.imageSmoothingEnabled = false;
  const levels = Uint8Array.from(atob(picture.levels), (character) => character.charCodeAt(0));
  const rows = down === undefined ? 1 : picture.height * picture.stride;
  const [farX, farY] = [x(left + picture.width * picture.stride), y(top + rows)];
  pen.drawImage(bitmapOf(levels, picture.width, picture.height), x0, y0, farX - x0, farY - y0);
  for (const [kind, style] of Object.entries(OUTLINES)) {
    [pen.strokeStyle, pen.lineWidth] = [style.color, style.width];
    pen.setLineDash(style.dash);
    for (const box of boxes[kind]) {
      const [[a, b], [c, d]] = [ends(box, down), ends(box, across)];
      pen.strokeRect(x(c), y(a), x(d) - x(c), y(b) - y(a));
    }
  }
  pen.restore();

  const scale = Uint8Array.from({ length: NO_VALUE }, (_, i) => NO_VALUE - 1 - i);
  pen.drawImage(bitmapOf(scale, 1, NO_VALUE), x0 + w + 10, y0, 12, h);
  label(pen, shown(picture.high), x0 + w + 26, y0 + 10, "left");
  label(pen, shown(picture.low), x0 + w + 26, y0 + h, "left");
  if (down !== undefined) {
    label(pen, top, x0 - 4, y0 + 10, "right");
    label(pen, bottom, x0 - 4, y0 + h, "right");
  }
  label(pen, left, x0, y0 + h + 14, "left");
  label(pen, right, x0 + w, y0 + h + 14, "right");
}

// `points` have a step, a time and a value. The line breaks where there is no finite value.
function drawHistory(canvas, points, currentStep) {
  const { pen, width, height } = cleared(canvas);
  const along = points.every((point) => point.time !== null) ? "time" : "step";
  const isFinite = (point) => point.value !== null && Number.isFinite(Number(point.value));
  const range = (values) =>
    values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);
  const finite = points.filter(isFinite);
  if (!finite.length) return label(pen, "no values", width / 2, height / 2, "center");
  const [first, last] = range(points.map((point) => point[along]));
  const [low, high] = range(finite.map((point) => Number(point.value)));
  const [x0, y0, w, h] = [72, 10, width - 84, height - 34];
  const share = (value, from, to) => (to > from ? (value - from) / (to - from) : 0.5);
  const at = (p) => [x0 + w * share(p[along], first, last), y0 + h - h * share(p.value, low, high)];

  pen.strokeStyle = "#dde2ea";
  for (const part of high > low ? [0, 0.25, 0.5, 0.75, 1] : [0.5]) {
    pen.strokeRect(x0, y0 + h - h * part, w, 0);
    label(pen, Number((low + (high - low) * part).toPrecision(5)), x0 - 6, y0 + h - h * part + 4, "right");
  }
  label(pen, shown(first), x0, height - 6, "left");
  label(pen, along, x0 + w / 2, height - 6, "center");
  label(pen, shown(last), x0 + w, height - 6, "right");

  [pen.strokeStyle, pen.fillStyle, pen.lineWidth] = ["#3558b8", "#3558b8", 1.5];
  pen.beginPath();
  points.forEach((point, i) => {
    if (isFinite(point)) pen[i && isFinite(points[i - 1]) ? "lineTo" : "moveTo"](...at(point));
  });
  pen.stroke();
  for (const point of finite.filter((each) => finite.length < 80 || each.step === currentStep)) {
    pen.beginPath();
    pen.arc(...at(point), point.step === currentStep ? 5 : 2, 0, 2 * Math.PI);
    pen.fill();
  }
}
