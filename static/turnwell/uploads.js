// Sends files as plain request bodies, with progress: into a folder of the file browser, or as a workload's code.
// An experiment's file is only read into its form.
"use strict";

(() => {
  const list = document.getElementById("transfers");
  let underWay = 0;

  // Resolves to the portal's answer, or to null once the failure is shown.
  function send(file, url) {
    const row = document.createElement("li");
    const [name, bar, status, stop] = ["strong", "progress", "span", "button"].map((tag) => row.appendChild(document.createElement(tag)));
    name.textContent = file.name;
    bar.setAttribute("aria-label", `Sending ${file.name}`);
    Object.assign(stop, { type: "button", className: "button small", textContent: "Cancel" });
    list.append(row);
    const request = new XMLHttpRequest();
    stop.addEventListener("click", () => request.abort());
    request.upload.addEventListener("progress", ({ loaded, total }) => {
      bar.value = total ? loaded / total : 1;
      status.textContent = loaded < total ? `${Math.floor(100 * bar.value)}%` : "Saving";
    });
    request.open("POST", url);
    request.setRequestHeader("Content-Type", "application/octet-stream");
    request.setRequestHeader("X-CSRFToken", document.querySelector("[name=csrfmiddlewaretoken]").value);
    request.responseType = "json";
    underWay += 1;
    return new Promise((resolve) => {
      request.addEventListener("loadend", () => {
        underWay -= 1;
        bar.remove();
        stop.remove();
        const isSaved = request.status === 204 || Boolean(request.response?.id);
        const cause = request.status ? `It was not saved (${request.status}). You may be signed out.` : "It broke off, and nothing was saved.";
        status.textContent = isSaved ? "Sent" : (request.response?.detail ?? cause);
        status.className = isSaved ? "muted" : "error";
        resolve(isSaved ? (request.response ?? {}) : null);
      });
      request.send(file);
    });
  }

  document.getElementById("upload")?.addEventListener("change", async ({ target }) => {
    const present = new Set([...document.querySelectorAll("tr[data-name]")].map((row) => row.dataset.name));
    let allWent = true;
    for (const file of [...target.files]) {
      const overwrite = present.has(file.name);
      if (overwrite && !confirm(`Replace ${file.name}?`)) continue;
      const query = new URLSearchParams({ path: target.dataset.folder + file.name, overwrite });
      allWent = (await send(file, `${target.dataset.url}?${query}`)) && allWent;
    }
    target.value = "";
    const here = `${target.dataset.url.replace(/file\/$/, "")}?${new URLSearchParams({ path: target.dataset.folder })}`;
    if (allWent && !underWay) location.assign(here);
  });

  document.getElementById("config-file")?.addEventListener("change", ({ target }) => {
    const reader = new FileReader(); // unlike text(), it goes by a file's byte-order mark
    reader.addEventListener("load", () => (target.form.elements.config.value = reader.result));
    if (target.files.length) reader.readAsText(target.files[0].slice(0, 2 ** 21 + 1));
  });

  const archive = document.getElementById("archive");

  async function sendCode() {
    const { code, project } = archive.form.elements;
    if (!archive.files.length) return;
    list.replaceChildren();
    archive.setCustomValidity("Wait until the code has been sent.");
    const sent = await send(archive.files[0], `/code/?${new URLSearchParams({ project: project.value })}`);
    archive.setCustomValidity("");
    if (sent) code.value = sent.id;
    else archive.value = "";
    code.dispatchEvent(new Event("input", { bubbles: true }));
  }

  archive?.addEventListener("change", sendCode);
  archive?.form.elements.project.addEventListener("change", sendCode); // code belongs to a project
  window.addEventListener("beforeunload", (event) => underWay && event.preventDefault());
})();
