// A real OpenID Connect provider (oidc-provider) and a real SAML one (samlp), on loopback, with made-up accounts.
// node providers.mjs SETTINGS.json
import { createPrivateKey } from "node:crypto";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const settings = JSON.parse(readFileSync(process.argv[2], "utf8"));
const require = createRequire(`${settings.modules}/`);
const { default: Provider } = await import(pathToFileURL(require.resolve("oidc-provider")));
const express = require("express");
const samlp = require("samlp");
const base = `http://localhost:${settings.port}`;
const people = () => JSON.parse(readFileSync(settings.people, "utf8"));

const oidc = new Provider(`${base}/oidc`, {
  clients: [
    {
      client_id: "turnwell",
      client_secret: settings.secret,
      token_endpoint_auth_method: "client_secret_post",
      redirect_uris: [`${settings.portal}/sso/company/callback/`, `${base}/script`],
      post_logout_redirect_uris: [`${settings.portal}/sign-in/`],
    },
  ],
  jwks: { keys: [{ ...createPrivateKey(settings.key).export({ format: "jwk" }), kid: "one" }] },
  cookies: { keys: [settings.secret] },
  pkce: { required: () => true },
  claims: { openid: ["sub"], email: ["email", "email_verified"], profile: ["name", "groups"] },
  findAccount: (context, sub) => ({ accountId: sub, claims: () => ({ sub, ...people()[sub] }) }),
  features: {
    resourceIndicators: {
      getResourceServerInfo: (context, audience) => ({ audience, scope: "api", accessTokenFormat: "jwt" }),
    },
  },
});

function attributesOf(person) {
  return {
    getClaims: () => ({ email: person.email, displayName: person.name, groups: person.groups }),
    getNameIdentifier: () => ({ nameIdentifier: person.id, nameIdentifierFormat: "urn:oasis:names:tc:SAML:2.0:nameid-format:persistent" }),
  };
}

const acs = `${settings.portal}/sso/partner/acs/`;
const app = express();
app.use("/oidc", oidc.callback());
app.get("/script", (request, response) => response.send("ok"));
app.get("/saml", (request, response) => response.send('<form method="post"><input name="login"><button>Sign-in</button></form>'));
app.post(
  "/saml",
  express.urlencoded({ extended: false }),
  samlp.auth({
    issuer: `${base}/saml`,
    cert: settings.certificate,
    key: settings.key,
    destination: acs,
    recipient: acs,
    profileMapper: attributesOf,
    getUserFromRequest: (request) => ({ id: request.body.login, ...people()[request.body.login] }),
    getPostURL: (audience, document, request, done) => done(null, acs),
  }),
);
app.listen(settings.port, "127.0.0.1");
