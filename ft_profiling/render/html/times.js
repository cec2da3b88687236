// Durations and times of day, as quantities.py and figures.py write them.

const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

// As in Python, a half goes to the even side.
function round(value) {
  return value % 1 === 0.5 ? 2 * Math.round(value / 2) : Math.round(value);
}

function duration(seconds) {
  if (seconds < 0.0005) return seconds > 0 ? "<1ms" : "0s";
  if (seconds < 0.9995) return `${round(1000 * seconds)}ms`;
  if (seconds < 9.95) return `${seconds % 0.25 ? +seconds.toFixed(1) : round(10 * seconds) / 10}s`;
  const index = UNITS.findIndex(([, size]) => seconds + 0.5 >= size);
  if (UNITS[index][0] === "s") return `${round(seconds)}s`;
  const [[unit, size], [lesserUnit, lesserSize]] = UNITS.slice(index);
  const [count, perUnit] = [round(seconds / lesserSize), size / lesserSize];
  const whole = String(Math.floor(count / perUnit)).replace(/\B(?=(\d{3})+$)/g, ",") + unit;
  return count % perUnit ? `${whole} ${count % perUnit}${lesserUnit}` : whole;
}

function clock(seconds, withDate, decimals) {
  const date = new Date(1000 * seconds);
  const [, day, month] = date.toUTCString().split(" ");
  const time = date.toISOString().slice(11, decimals ? 20 + decimals : 19);
  return withDate ? `${month} ${day} ${time}` : time;
}
