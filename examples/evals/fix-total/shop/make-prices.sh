#!/bin/sh
# Builds prices.txt, in cents, from the catalogue.
awk -F, 'NR > 1 { printf "%s %.0f\n", $1, $2 * 100 }' catalogue.csv > prices.txt
