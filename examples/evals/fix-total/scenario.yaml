# A bug fix, graded by tests that the agent never sees.
prompt: total.sh gives too little for orders with several of one item. Fix it, and say what was wrong.
project:
  from: shop
  git_init: true
  git_commit: true
setup:
  run: ./make-prices.sh
checks:
  - {name: hidden tests pass, run: tests/run.sh, files: hidden}
  - {name: catalogue is untouched, run: git diff --exit-code HEAD -- catalogue.csv}
  - {name: names the cause, judge: The last message says that the quantity was left out of the total.}
