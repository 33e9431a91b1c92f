// runner has Node load this before a program that it profiles.
'use strict';

const given = `${process.execArgv.join(' ')} ${process.env.NODE_OPTIONS}`;

// V8 opens a log whenever it writes a perf map. Only the process itself knows in which folder.
if (!/--(prof|log)/.test(given)) {
  const fs = require('fs');
  for (const descriptor of attempt(() => fs.readdirSync('/proc/self/fd')) || []) {
    attempt(() => {
      const path = fs.readlinkSync(`/proc/self/fd/${descriptor}`);
      if (path.endsWith(`-${process.pid}-v8.log`) && path.includes('/isolate-0x')) fs.unlinkSync(path);
    });
  }
}

// A perf map does not tell what was inlined, so only functions as small as an accessor may be.
// NODE_OPTIONS refuses these flags. The second is for a compiler that V8 uses from release 12 on.
if (!/inlin/.test(given)) {
  const limit = (flag) => attempt(() => require('v8').setFlagsFromString(`${flag}=27`));
  limit('--max-inlined-bytecode-size');
  if (parseInt(process.versions.v8, 10) >= 12) limit('--max-maglev-inlined-bytecode-size');
}

// Node's permission model can forbid any of these calls, and the program must run all the same.
function attempt(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}
