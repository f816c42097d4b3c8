// Loads the engine and the splat from the page's own text. content.py describes the data.

const OFFSET_PLANES = 7;
const OFFSET_WIDTH = 1024; // texels. Each Gaussian has two: its move, and its tint with its opacity.
const OFFSET_SHADER = `
  uniform highp sampler2D offsets;
  uniform vec2 offsetSteps;
  vec4 offset(int part) {
    int index = 2 * int(splat.index) + part;
    return texelFetch(offsets, ivec2(index % ${OFFSET_WIDTH}, index / ${OFFSET_WIDTH}), 0);
  }
  void modifySplatCenter(inout vec3 center) {
    center += (255.0 * offset(0).xyz - 128.0) * offsetSteps.x;
  }
  void modifySplatRotationScale(vec3 before, vec3 after, inout vec4 rotation, inout vec3 scale) {}
  void modifySplatColor(vec3 center, inout vec4 color) {
    vec4 own = offset(1);
    color = vec4(color.rgb + (255.0 * own.rgb - 128.0) * offsetSteps.y, own.a);
  }`;

function decoded(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

function gunzipped(base64) {
  const stream = new Blob([decoded(base64)]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream);
}

// Defines the global `pc`.
async function loadEngine(base64) {
  const script = document.createElement("script");
  script.textContent = await gunzipped(base64).text();
  document.head.append(script);
}

function createApp(canvas) {
  const app = new pc.Application(canvas, { graphicsDeviceOptions: { antialias: false, alpha: false } });
  const splats = app.scene.gsplat;
  // The engine's defaults trade accuracy for speed. These draw standard 3DGS.
  splats.dataFormat = pc.GSPLATDATA_LARGE;
  splats.minPixelSize = 0;
  splats.antiAliasFilterSize = 0.3;
  splats.colorUpdateAngle = 2;
  drawLargeGaussiansWhole(app.graphicsDevice);
  // A still view costs no battery: a frame is drawn only when the camera or the order of the Gaussians changes.
  app.autoRender = false;
  app.systems.gsplat.on("frame:request", () => (app.renderNextFrame = true));
  return app;
}

// The engine caps a Gaussian's size on the screen, which tears holes in a sky. Standard 3DGS has no cap, and instead
// linearises the projection no farther than 1.3 times the picture's edge.
function drawLargeGaussiansWhole(device) {
  const chunks = pc.ShaderChunks.get(device, pc.SHADERLANGUAGE_GLSL);
  const edge = "1.3 / abs(vec2(center.projMat00, center.projMat11))";
  const standard = chunks
    .get("gsplatCornerVS")
    .replace("min(1024.0, min(viewport_size.x, viewport_size.y))", "1e5")
    .replace("-J1 / vp.z * vp.xy", `-J1 * clamp(vp.xy / vp.z, -${edge}, ${edge})`);
  chunks.set("gsplatCornerVS", standard);
}

// One SOG, which is drawn once for each of its instances.
async function addPart(app, { sog, instances }, number) {
  const name = `part-${number}.sog`;
  const asset = new pc.Asset(name, "gsplat", { url: name, contents: decoded(sog).buffer });
  app.assets.add(asset);
  await new Promise((resolve, reject) => {
    asset.once("load", resolve);
    asset.once("error", reject);
    app.assets.load(asset);
  });
  for (const instance of instances) {
    const entity = new pc.Entity();
    const component = entity.addComponent("gsplat", { asset });
    entity.setPosition(...instance.position);
    entity.setRotation(...instance.rotation);
    entity.setLocalScale(instance.scale, instance.scale, instance.scale);
    if (instance.offsets) {
      component.setWorkBufferModifier({ glsl: OFFSET_SHADER });
      component.setParameter("offsets", await offsetTexture(app.graphicsDevice, instance.offsets));
      component.setParameter("offsetSteps", instance.steps);
    }
    app.root.addChild(entity);
  }
}

async function offsetTexture(device, base64) {
  const planes = new Uint8Array(await gunzipped(base64).arrayBuffer());
  const count = planes.length / OFFSET_PLANES;
  const height = Math.ceil((2 * count) / OFFSET_WIDTH);
  const texels = new Uint8Array(4 * OFFSET_WIDTH * height);
  [0, 1, 2, 4, 5, 6, 7].forEach((channel, plane) => {
    for (let row = 0; row < count; row++) texels[8 * row + channel] = planes[plane * count + row];
  });
  const format = pc.PIXELFORMAT_RGBA8;
  return new pc.Texture(device, { width: OFFSET_WIDTH, height, format, mipmaps: false, levels: [texels] });
}
