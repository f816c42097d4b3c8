// The wipes, the zoom and the buttons that copy a command.
const ZOOMS = [1, 2, 4];
const percent = (value) => Math.min(100, Math.max(0, value));

for (const stage of document.querySelectorAll(".stage")) {
  const divider = stage.querySelector(".divider");
  const button = stage.querySelector(".zoom");
  const state = { divider: 50, zoom: 1, x: 50, y: 50 };
  const change = (values) => {
    Object.assign(state, values);
    for (const name of ["divider", "x", "y"]) stage.style.setProperty(`--${name}`, `${state[name]}%`);
    stage.style.setProperty("--zoom", state.zoom);
    stage.classList.toggle("zoomed", state.zoom > 1);
    divider?.setAttribute("aria-valuenow", Math.round(state.divider));
    button.textContent = state.zoom > 1 ? `Zoom ${state.zoom}x` : "Zoom";
  };

  button.onclick = () => change({ zoom: ZOOMS[(ZOOMS.indexOf(state.zoom) + 1) % ZOOMS.length] });
  stage.querySelector("select")?.addEventListener("change", ({ target }) => {
    stage.querySelectorAll(".left img").forEach((image, index) => (image.hidden = index !== target.selectedIndex));
  });
  divider?.addEventListener("keydown", ({ key }) => {
    change({ divider: percent(state.divider + ({ ArrowLeft: -5, ArrowRight: 5 }[key] ?? 0)) });
  });

  // Dragging moves the divider. In a zoomed picture it pans, unless it began on the divider.
  stage.onpointerdown = (down) => {
    if (down.target.matches("button, select, option")) return;
    const box = stage.getBoundingClientRect();
    const start = { ...state };
    stage.setPointerCapture(down.pointerId);
    stage.onpointermove = (move) => {
      if (state.zoom === 1 || down.target === divider) {
        change({ divider: percent((100 * (move.clientX - box.left)) / box.width) });
        return;
      }
      const rate = 100 / (state.zoom - 1);
      change({
        x: percent(start.x - (rate * (move.clientX - down.clientX)) / box.width),
        y: percent(start.y - (rate * (move.clientY - down.clientY)) / box.height),
      });
    };
  };
  stage.onlostpointercapture = () => (stage.onpointermove = null);
}

for (const button of document.querySelectorAll(".copy")) {
  button.onclick = async () => {
    getSelection().selectAllChildren(button.previousElementSibling);
    await navigator.clipboard.writeText(button.previousElementSibling.textContent);
    button.textContent = "Copied";
  };
}
