-- The rest of ARGV: the stream's bound, then for each message a count and that many words.
local at = 5
while ARGV[at] do
  local last = at + ARGV[at]
  redis.call('XADD', stream, 'MAXLEN', '~', ARGV[4], '*', unpack(ARGV, at + 1, last))
  at = last + 1
end
local info = fields(redis.call('XINFO', 'STREAM', stream))
redis.call('HSET', state, 'appended', info['entries-added'])
local unknown = math.min(lease, math.max(0, since + lease + 1 - now))
return {epoch, info['last-generated-id'], info['entries-added'], unknown, sweep()}
