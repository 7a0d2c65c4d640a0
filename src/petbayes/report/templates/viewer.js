// Hands the page's volumes to NiiVue, and lists their values at the cursor.
const element = (name) => document.getElementById(`viewer-${name}`);
const content = JSON.parse(element("content").textContent);
const controls = element("controls").elements;
const scale = element("scale").elements;
const THREE_DIGITS = new Intl.NumberFormat("en", {
  minimumSignificantDigits: 3,
  maximumSignificantDigits: 3,
});
const rounded = (value) => Number(value.toPrecision(3));

async function unpacked(text) {
  const { body } = await fetch(`data:application/gzip;base64,${text}`);
  return new Response(body.pipeThrough(new DecompressionStream("gzip")));
}

async function importNiivue() {
  const source = decodeURIComponent(await (await unpacked(element("library").textContent)).text());
  return import(URL.createObjectURL(new Blob([source], { type: "text/javascript" })));
}

// The first colour is for voxels without a value: clear, or black where nothing lies below.
function colourMap(palette) {
  const channel = (index) => palette.map((colour, step) => (step ? (colour[index] ?? 255) : 0));
  return { R: channel(0), G: channel(1), B: channel(2), A: channel(3), I: [...palette.keys()] };
}

async function start() {
  const { Niivue, NVImage, SHOW_RENDER, SLICE_TYPE } = await importNiivue();
  const viewer = new Niivue({
    crosshairColor: [0.85, 0.85, 0.85, 1],
    crosshairGap: 8,
    crosshairWidth: content.isSlice ? 0.4 : 0.8,
    crosshairWidthUnit: "percent",
    fontColor: [1, 1, 1, 1],
    logLevel: "error",
    showAllOrientationMarkers: true,
    dragAndDropEnabled: false,
    fontMinPx: 14,
    isNearestInterpolation: true,
    isRadiologicalConvention: false,
    multiplanarPadPixels: 8,
    multiplanarShowRender: SHOW_RENDER.NEVER,
    sliceType: content.isSlice ? SLICE_TYPE.AXIAL : SLICE_TYPE.MULTIPLANAR,
  });
  element("body").hidden = false;
  await viewer.attachToCanvas(document.querySelector("#viewer canvas"));

  for (const [index, volume] of content.volumes.entries()) {
    const buffer = await (await unpacked(volume.file)).arrayBuffer();
    viewer.addColormap(`map${index}`, colourMap(volume.palette));
    volume.image = await NVImage.new(buffer, `${index}.nii`, `map${index}`);
    volume.picture = await NVImage.new(buffer.slice(), `${index}.nii`, `map${index}`);
    controls.map.add(new Option(volume.title, index));
    const term = Object.assign(document.createElement("dt"), { textContent: volume.title });
    volume.readout = document.createElement("dd");
    volume.readout.dataset.name = volume.name;
    element("values").append(term, volume.readout);
  }
  const underlay = content.volumes.find((volume) => volume.isUnderlay);
  const chosen = () => content.volumes[controls.map.value];
  // Unless told so, NiiVue's millimetres leave out the rotation of an oblique image.
  const IN_WORLD = [0, true];
  const toWorld = (place) => viewer.frac2mm(place, ...IN_WORLD);
  const cross = () => toWorld(viewer.scene.crosshairPos);

  function listValues(mm) {
    for (const { image, readout, unit, labels } of content.volumes) {
      const value = image.getValue(...image.mm2vox(mm));
      const text = labels ? (labels[value] ?? value) : `${THREE_DIGITS.format(value)} ${unit}`.trim();
      readout.textContent = Number.isFinite(value) ? text : "–";
    }
    [..."xyz"].forEach((axis, index) => (controls[axis].value = Number(mm[index].toFixed(1))));
  }

  function moveCross(mm) {
    const place = viewer.mm2frac(mm, ...IN_WORLD);
    viewer.scene.crosshairPos = place.map((part) => Math.min(Math.max(part, 0), 1));
    viewer.drawScene();
    listValues(cross());
  }

  function paint() {
    chosen().limits = [scale.low.valueAsNumber, scale.high.valueAsNumber];
    for (const { image, picture, limits } of content.volumes) {
      if (!viewer.volumes.includes(picture)) continue;
      // NiiVue hides what lies below the colour bar. Only voxels without a value should be hidden.
      const floor = limits[0] + (limits[1] - limits[0]) / 128;
      picture.img.set(image.img.map((value) => Math.max(value, floor)));
      [picture.cal_min, picture.cal_max] = limits;
      picture.opacity = picture === viewer.volumes[0] ? 1 : controls.opacity.valueAsNumber;
    }
    viewer.updateGLVolume();
  }

  function showChosen() {
    const volume = chosen();
    const layers = underlay && underlay !== volume ? [underlay, volume] : [volume];
    const place = [...viewer.scene.crosshairPos];
    while (viewer.volumes.length) viewer.removeVolume(viewer.volumes.at(-1));
    layers.forEach(({ picture }) => viewer.addVolume(picture));
    viewer.scene.crosshairPos = place;
    controls.opacity.parentElement.hidden = layers.length === 1;
    [scale.low.value, scale.high.value] = volume.limits.map(rounded);
    scale.bar.textContent = `${volume.title} (${volume.unit || "no unit"})`;
    const stops = volume.palette.map((colour) => `rgb(${colour})`);
    scale.bar.style.backgroundImage = `linear-gradient(to right, ${stops})`;
    paint();
  }

  showChosen();
  moveCross(content.start);
  controls.map.onchange = showChosen;
  controls.opacity.oninput = element("scale").onchange = paint;
  for (const axis of "xyz") {
    controls[axis].onchange = () => moveCross([..."xyz"].map((name) => +controls[name].value));
  }
  viewer.onLocationChange = () => listValues(cross());
  viewer.canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const place = viewer.canvasPos2frac([offsetX, offsetY].map((part) => part * viewer.uiData.dpr));
    listValues(place[0] < 0 ? cross() : toWorld(place));
  });
  viewer.canvas.addEventListener("pointerleave", () => listValues(cross()));
  element("status").remove();
}

if (document.createElement("canvas").getContext("webgl2")) await start();
