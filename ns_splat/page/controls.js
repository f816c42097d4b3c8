// Moves an upright camera by mouse, touch and keys. The camera looks at a pivot that lies `distance` ahead of it.

const STEEPEST = (89 * Math.PI) / 180;
const KEYS = {
  KeyW: [0, 0, 1], ArrowUp: [0, 0, 1], KeyS: [0, 0, -1], ArrowDown: [0, 0, -1],
  KeyD: [1, 0, 0], ArrowRight: [1, 0, 0], KeyA: [-1, 0, 0], ArrowLeft: [-1, 0, 0],
  KeyE: [0, 1, 0], KeyQ: [0, -1, 0],
};
const WALK = 0.5; // distances a second

class Controls {
  flying = false;
  #pointers = new Map();
  #keys = new Set();
  #lens;

  // `changed` is called whenever the camera has moved.
  constructor(canvas, changed) {
    this.canvas = canvas;
    this.changed = changed;
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onpointerdown = (event) => {
      document.activeElement.blur();
      canvas.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, event);
    };
    canvas.onpointermove = (event) => this.#drag(event);
    canvas.onlostpointercapture = (event) => this.#pointers.delete(event.pointerId);
    const scroll = (event) => {
      event.preventDefault();
      this.#approach(Math.exp(event.deltaY * (event.deltaMode ? 0.04 : event.ctrlKey ? 0.01 : 0.0015)));
    };
    canvas.addEventListener("wheel", scroll, { passive: false });
    addEventListener("keydown", (event) => {
      const plain = !(event.ctrlKey || event.metaKey || event.target.matches("select"));
      if (plain && event.code in KEYS) this.#keys.add(event.code);
    });
    addEventListener("keyup", (event) => this.#keys.delete(event.code));
    addEventListener("blur", () => this.#keys.clear());
  }

  // Takes a view as content.py writes it.
  show({ eye, pivot, fov, widest }) {
    const ahead = new pc.Vec3(pivot).sub(new pc.Vec3(eye));
    this.eye = new pc.Vec3(eye);
    this.#lens = { fov, widest };
    this.distance = ahead.length();
    this.yaw = Math.atan2(-ahead.x, -ahead.z);
    this.pitch = Math.asin(ahead.y / this.distance);
    this.changed();
  }

  // The angle across the canvas's shorter side, as in `Viewpoint.camera`.
  get fov() {
    const aspect = this.canvas.clientWidth / this.canvas.clientHeight;
    return Math.min(this.#lens.fov, 2 * Math.atan(Math.tan(this.#lens.widest / 2) * Math.min(aspect, 1 / aspect)));
  }

  get ahead() {
    const level = Math.cos(this.pitch);
    return new pc.Vec3(-Math.sin(this.yaw) * level, Math.sin(this.pitch), -Math.cos(this.yaw) * level);
  }

  get right() {
    return new pc.Vec3(Math.cos(this.yaw), 0, -Math.sin(this.yaw));
  }

  // Follows the keys that are held, for a frame of this many seconds.
  walk(seconds) {
    for (const key of this.#keys) {
      const [right, up, ahead] = KEYS[key].map((sign) => sign * WALK * this.distance * seconds);
      this.eye.addScaled(this.right, right).addScaled(pc.Vec3.UP, up).addScaled(this.ahead, ahead);
      this.changed();
    }
  }

  #drag(event) {
    const before = this.#pointers.get(event.pointerId);
    if (!before) return;
    this.#pointers.set(event.pointerId, event);
    const side = Math.min(this.canvas.clientWidth, this.canvas.clientHeight);
    const x = (event.clientX - before.clientX) / side;
    const y = (event.clientY - before.clientY) / side;
    const other = [...this.#pointers.values()].find((each) => each !== event);
    if (other) {
      const gap = (finger) => 1 + Math.hypot(finger.clientX - other.clientX, finger.clientY - other.clientY);
      this.#slide(x / 2, y / 2);
      this.#approach(gap(before) / gap(event));
    } else if (event.shiftKey || event.buttons > 1) {
      this.#slide(x, y);
    } else {
      this.#turn(x, y);
    }
  }

  // In both modes, the scene follows the pointer.
  #turn(x, y) {
    const rate = this.flying ? 1.5 * this.fov : -Math.PI;
    const before = this.ahead;
    this.yaw += rate * x;
    this.pitch = pc.math.clamp(this.pitch + rate * y, -STEEPEST, STEEPEST);
    if (!this.flying) this.eye.addScaled(before.sub(this.ahead), this.distance);
    this.changed();
  }

  #slide(x, y) {
    const span = 2 * this.distance * Math.tan(this.fov / 2);
    const top = new pc.Vec3().cross(this.right, this.ahead);
    this.eye.addScaled(this.right, -x * span).addScaled(top, y * span);
    this.changed();
  }

  // An orbit closes in on its pivot by this factor. A flight takes the pivot along, and so can go anywhere.
  #approach(factor) {
    const distance = pc.math.clamp(this.distance * factor, 0.01, 1e4);
    this.eye.addScaled(this.ahead, this.distance - distance);
    if (!this.flying) this.distance = distance;
    this.changed();
  }
}
