// Starts Swagger UI. This is a file because the content security policy allows no inline script.
{
  const root = document.getElementById("swagger-ui");
  document.documentElement.classList.toggle("dark-mode", matchMedia("(prefers-color-scheme: dark)").matches);
  SwaggerUIBundle({
    domNode: root,
    url: root.dataset.document,
    deepLinking: true,
    docExpansion: "none",
    defaultModelRendering: "model",
    defaultModelsExpandDepth: 0,
    validatorUrl: null, // the default is a service on the internet
  });
}
