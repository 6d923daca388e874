// Marks the word that a player is at, plays from a word that is clicked, and seeks with the arrow keys.

const MARK_LINGERS = 0.5; // seconds after its word, so that the mark does not flicker between words
const SEEK_ERROR = 0.002; // the player may land this far before the time that it was given

// Returns the function that sets the words: each one's `start`, `end` and `element`, in order of time.
export function markWords(player, output) {
  let words = [];
  let marked = null;
  let frame = 0;

  const wordIndex = () => words.findLastIndex((word) => word.start <= player.currentTime + SEEK_ERROR);
  const play = () => player.play().catch(() => {}); // pausing again at once rejects it

  function isInView(element) {
    const [box, view] = [element, output].map((each) => each.getBoundingClientRect());
    return box.top >= view.top && box.bottom <= view.bottom;
  }

  // Marks the word being played. The view follows it, unless the user has scrolled away to read.
  function mark(jumped) {
    const word = words[wordIndex()];
    if (word !== marked || jumped) {
      const following = jumped || !marked || isInView(marked.element);
      marked?.element.removeAttribute("aria-current");
      marked = word;
      if (word && following && !isInView(word.element)) {
        output.scrollTop += word.element.getBoundingClientRect().top - output.getBoundingClientRect().top - 40;
      }
    }
    if (word) word.element.ariaCurrent = player.currentTime < word.end + MARK_LINGERS ? "true" : null;
  }

  // The timeupdate event comes only about four times a second, which would miss short words.
  function follow() {
    mark(false);
    cancelAnimationFrame(frame);
    if (!player.paused) frame = requestAnimationFrame(follow);
  }

  player.addEventListener("play", follow);
  player.addEventListener("seeking", () => mark(true));

  output.addEventListener("click", ({ target }) => {
    if (!target.dataset.start || !getSelection().isCollapsed) return;
    player.currentTime = Number(target.dataset.start);
    play();
  });
  output.addEventListener("keydown", (event) => {
    if (!words.length || player.hidden || event.altKey || event.ctrlKey || event.metaKey) return;
    const now = words[wordIndex()]?.start ?? -1;
    const seek = (word) => word && (player.currentTime = word.start);
    if (event.key === "ArrowRight") seek(words.find((word) => word.start > now));
    else if (event.key === "ArrowLeft") seek(words.findLast((word) => word.start < now));
    else if (event.key !== " ") return;
    else if (player.paused) play();
    else player.pause();
    event.preventDefault();
  });

  return (given) => {
    words = given;
    marked?.element.removeAttribute("aria-current");
    marked = player.currentTime ? words[wordIndex()] : null;
    if (marked) mark(false);
  };
}
