// A job's shell, a line at a time, over the WebSocket that `batchyard exec` uses.
const [STDIN, STDOUT, STATUS] = [0, 1, 3]; // a message's first byte
const KEPT_CHARACTERS = 200_000;
const SHELL = 'export TERM=dumb PAGER=cat; command -v bash >/dev/null && exec bash --noediting; exec sh';
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07]*\x07|[^[\]])|\x07/g;

const [shell, output, line, state] = ['shell', 'shell-output', 'shell-line', 'shell-state'].map((id) =>
  document.getElementById(id),
);
let socket = null;

function show(text) {
  const isAtEnd = output.scrollTop + output.clientHeight >= output.scrollHeight - 4;
  // A progress bar rewrites its line after a carriage return.
  const whole = (output.textContent + text).replace(ESCAPES, '').replace(/\r+\n/g, '\n');
  output.textContent = whole.replace(/(?<=^|\n)[^\n]*\r(?=[^\r\n])/g, '').slice(-KEPT_CHARACTERS);
  if (isAtEnd) output.scrollTop = output.scrollHeight;
}

function send(text) {
  if (socket?.readyState === WebSocket.OPEN) socket.send(new Uint8Array([STDIN, ...new TextEncoder().encode(text)]));
}

function open() {
  const [task, index] = document.getElementById('shell-pod').value.split('/');
  const address = new URL(shell.dataset.source, location.href.replace(/^http/, 'ws'));
  const command = ['sh', '-c', SHELL].map((word) => ['command', word]);
  address.search = new URLSearchParams([...Object.entries({ task, index, stdin: true, tty: true, columns: 120 }), ...command]);
  socket?.close();
  const [own, decoder] = [(socket = new WebSocket(address)), new TextDecoder()];
  let outcome = '';
  own.binaryType = 'arraybuffer';
  state.textContent = 'Connecting…';
  own.onopen = () => {
    [shell.hidden, line.disabled, output.textContent, state.textContent] = [false, false, '', `In ${task}-${index}`];
    line.focus();
  };
  own.onmessage = ({ data }) => {
    const [channel, content] = [new Uint8Array(data)[0], data.slice(1)];
    if (channel === STDOUT) show(decoder.decode(content, { stream: true }));
    if (channel !== STATUS) return;
    outcome = JSON.parse(new TextDecoder().decode(content)).message || 'The shell has ended.';
    own.close();
  };
  own.onclose = ({ reason }) => {
    if (socket === own) [line.disabled, state.textContent] = [true, outcome || reason || 'The connection was lost.'];
  };
}

document.addEventListener('click', ({ target }) => {
  if (target.id === 'shell-open') open();
  if (target.id === 'shell-interrupt') send('\x03');
});
line.addEventListener('keydown', (event) => {
  if (event.key !== 'Enter' || event.isComposing) return;
  send(`${line.value}\n`);
  line.value = '';
});
