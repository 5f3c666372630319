setInterval(async () => {
  const { keyspaces } = await (await fetch("?json")).json();
  document.querySelector("pre").textContent = JSON.stringify(keyspaces, null, 2);
}, 1000);
