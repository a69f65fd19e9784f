// get.mjs URL...: prints the status and the body of each answer, on one line.
const headers = { authorization: `Bearer ${process.env.BILLING_KEY}` };

for (const url of process.argv.slice(2)) {
  const answer = await fetch(url, { headers });
  console.log(answer.status, (await answer.text()).replaceAll("\n", ""));
}
