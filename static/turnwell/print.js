// The button that prints a statement.
"use strict";

document.getElementById("print")?.addEventListener("click", () => window.print());
