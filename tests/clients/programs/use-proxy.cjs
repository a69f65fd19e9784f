// For `node --require`: makes fetch obey the proxy variables where Node itself cannot.
const { EnvHttpProxyAgent, setGlobalDispatcher } = require("undici");

setGlobalDispatcher(new EnvHttpProxyAgent());
