// A sandbox's web server. It answers with the request that it saw.
const { createHash } = require('node:crypto')
const http = require('node:http')
const net = require('node:net')

const server = http.createServer((request, response) => {
  if (request.url === '/stream') {
    response.flushHeaders()
    request.pipe(response)
    return
  }
  response.setHeader('Content-Type', 'text/html')
  response.end(JSON.stringify({ url: request.url, ...request.headers }))
})

// After the handshake, a WebSocket gets one text message.
server.on('upgrade', (request, socket) => {
  const accept = createHash('sha1').update(request.headers['sec-websocket-key'] + '258EAFA5-E914-47DA-95CA-C5AB0DC85B11').digest('base64')
  socket.on('error', () => {})
  socket.write(`HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`)
  socket.once('data', () => socket.end(Buffer.from('\x81\x05hello', 'latin1')))
})

// Port 9000 answers only once its client has half-closed.
const echo = net.createServer({ allowHalfOpen: true }, (socket) => {
  const chunks = []
  socket.on('error', () => {}).on('data', (chunk) => chunks.push(chunk)).on('end', () => socket.end(Buffer.concat(chunks)))
})
echo.listen(9000, '127.0.0.1', () => server.listen(8080, '0.0.0.0'))
