// These are Sphinx's weights. But a term of the glossary comes before all else, and then
// a page whose own title has the word, and only then a section or a name of the API.
function ranked([page, title, anchor, , score]) {
  const words = new URLSearchParams(location.search).get("q").toLowerCase().split(/\s+/);
  const isInTitle = words.every((word) => title.toLowerCase().includes(word));
  if (page === "glossary" && anchor) return score + 100;
  if (!anchor && isInTitle) return score + 50;
  return score;
}

var Scorer = {
  score: ranked,
  objNameMatch: 11,
  objPartialMatch: 6,
  objPrio: { 0: 15, 1: 5, 2: -5 },
  objPrioDefault: 0,
  title: 15,
  partialTitle: 7,
  term: 5,
  partialTerm: 2,
};
