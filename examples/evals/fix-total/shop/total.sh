#!/bin/sh
# Prints the total, in cents, of an order on stdin: one ITEM QUANTITY a line.
total=0
while read -r item quantity; do
  price=$(awk -v item="$item" '$1 == item { print $2 }' prices.txt)
  total=$((total + price))
done
echo "$total"
