// Starts the page, and connects its buttons.

const MOST_PIXELS = 2.5e6; // A denser screen is drawn with larger pixels, as blending costs by the pixel.
const element = (selector) => document.querySelector(selector);

function addCamera(app, canvas) {
  const entity = new pc.Entity();
  const camera = entity.addComponent("camera", { clearColor: pc.Color.BLACK, farClip: 1e6 });
  app.root.addChild(entity);
  const place = () => {
    entity.setPosition(controls.eye);
    entity.setEulerAngles(controls.pitch * pc.math.RAD_TO_DEG, controls.yaw * pc.math.RAD_TO_DEG, 0);
    camera.fov = controls.fov * pc.math.RAD_TO_DEG;
    camera.horizontalFov = canvas.clientWidth < canvas.clientHeight;
    camera.nearClip = controls.distance / 100;
    app.renderNextFrame = true;
  };
  const controls = new Controls(canvas, place);
  new ResizeObserver(() => {
    const density = Math.min(devicePixelRatio, Math.sqrt(MOST_PIXELS / (canvas.clientWidth * canvas.clientHeight)));
    const size = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * density) || 1);
    app.graphicsDevice.setResolution(...size);
    place();
  }).observe(canvas);
  app.on("update", (seconds) => controls.walk(seconds));
  return controls;
}

function connectButtons(controls, { first, photos }) {
  const list = element("select");
  const showPhoto = (index) => {
    list.value = index;
    controls.show(photos[index] ?? first);
  };
  photos.forEach(({ name }, index) => list.add(new Option(name, index)));
  element("#photos").hidden = !photos.length;
  list.onchange = () => showPhoto(Number(list.value));
  element("#next").onclick = () => showPhoto((Number(list.value) + 1) % photos.length);
  element("#previous").onclick = () => showPhoto((list.value > 0 ? Number(list.value) : photos.length) - 1);
  element("#reset").onclick = () => showPhoto(-1);
  element("#ask").onclick = () => element("dialog").showModal();
  element("#orbit").onclick = element("#fly").onclick = ({ target }) => {
    controls.flying = target.id === "fly";
    element("#fly").setAttribute("aria-pressed", controls.flying);
    element("#orbit").setAttribute("aria-pressed", !controls.flying);
  };
}

async function start() {
  const content = JSON.parse(element("#content").textContent);
  element("#content").remove();
  await loadEngine(element("#engine").textContent);
  const canvas = element("canvas");
  const app = createApp(canvas);
  const controls = addCamera(app, canvas);
  controls.show(content.first);
  connectButtons(controls, content);
  app.start();
  await Promise.all(content.parts.splice(0).map((part, number) => addPart(app, part, number)));
  app.systems.gsplat.on("frame:ready", (camera, layer, ready) => ready && (element("#status").hidden = true));
  app.renderNextFrame = true;
}

start().catch((error) => {
  element("#status").textContent = `This browser cannot show the scene, which needs WebGL 2. (${error})`;
});
