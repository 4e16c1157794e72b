const { data = [] } = await (await fetch("v1/models")).json();
for (const { id, task } of data) {
  document.getElementById("models").appendChild(document.createElement("li")).textContent = `${id}: ${task}`;
}
