// Hands the page's volumes to NiiVue, and lists their values at the cursor.
const element = (name) => document.getElementById(`viewer-${name}`);
const content = JSON.parse(element("content").textContent);
const controls = element("controls").elements;
const scale = element("scale").elements;
const rounded = (value) => Number(value.toPrecision(3));

async function unpacked(text) {
  const { body } = await fetch(`data:application/gzip;base64,${text}`);
  return new Response(body.pipeThrough(new DecompressionStream("gzip")));
}

async function importNiivue() {
  const source = decodeURIComponent(await (await unpacked(element("library").textContent)).text());
  return import(URL.createObjectURL(new Blob([source], { type: "text/javascript" })));
}

function colourMap(palette) {
  const channel = (index) => palette.map((colour) => colour[index]);
  const I = palette.map((_, step) => Math.round((255 * step) / (palette.length - 1)));
  return { R: channel(0), G: channel(1), B: channel(2), A: palette.map(() => 255), I };
}

async function start() {
  const { Niivue, NVImage, SHOW_RENDER, SLICE_TYPE } = await importNiivue();
  const viewer = new Niivue({
    crosshairColor: [1, 1, 1, 0.6],
    crosshairWidth: 0.3,
    dragAndDropEnabled: false,
    fontMinPx: 14,
    isNearestInterpolation: true,
    isRadiologicalConvention: false,
    multiplanarShowRender: SHOW_RENDER.NEVER,
    sliceType: content.isSlice ? SLICE_TYPE.AXIAL : SLICE_TYPE.MULTIPLANAR,
  });
  element("body").hidden = false;
  await viewer.attachToCanvas(document.querySelector("#viewer canvas"));

  for (const [index, volume] of content.volumes.entries()) {
    const buffer = await (await unpacked(volume.file)).arrayBuffer();
    viewer.addColormap(`map${index}`, colourMap(volume.palette));
    volume.image = await NVImage.new(buffer, `${index}.nii`, `map${index}`);
    controls.map.add(new Option(volume.title, index));
    const term = Object.assign(document.createElement("dt"), { textContent: volume.title });
    volume.readout = document.createElement("dd");
    volume.readout.dataset.name = volume.name;
    element("values").append(term, volume.readout);
  }
  const underlay = content.volumes.find((volume) => volume.isUnderlay);
  const chosen = () => content.volumes[controls.map.value];
  const cross = () => viewer.frac2mm(viewer.scene.crosshairPos);

  function listValues(mm) {
    for (const { image, readout, unit } of content.volumes) {
      const value = image.getValue(...image.mm2vox(mm));
      readout.textContent = Number.isFinite(value) ? `${rounded(value)} ${unit}`.trim() : "–";
    }
    [..."xyz"].forEach((axis, index) => (controls[axis].value = Number(mm[index].toFixed(1))));
  }

  function moveCross(mm) {
    viewer.scene.crosshairPos = viewer.mm2frac(mm).map((part) => Math.min(Math.max(part, 0), 1));
    viewer.drawScene();
    listValues(cross());
  }

  function paint() {
    chosen().limits = [scale.low.valueAsNumber, scale.high.valueAsNumber];
    for (const { image, limits } of content.volumes) {
      [image.cal_min, image.cal_max] = limits;
      image.opacity = 1;
    }
    if (viewer.volumes.length > 1) chosen().image.opacity = controls.opacity.valueAsNumber;
    viewer.updateGLVolume();
  }

  function showChosen() {
    const volume = chosen();
    const layers = underlay && underlay !== volume ? [underlay, volume] : [volume];
    const place = [...viewer.scene.crosshairPos];
    while (viewer.volumes.length) viewer.removeVolume(viewer.volumes.at(-1));
    layers.forEach(({ image }) => viewer.addVolume(image));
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
  viewer.onLocationChange = ({ mm }) => listValues(mm);
  viewer.canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const place = viewer.canvasPos2frac([offsetX, offsetY].map((part) => part * viewer.uiData.dpr));
    listValues(place[0] < 0 ? cross() : viewer.frac2mm(place));
  });
  viewer.canvas.addEventListener("pointerleave", () => listValues(cross()));
  element("status").remove();
}

if (document.createElement("canvas").getContext("webgl2")) await start();
