"""The old tree and the job that the tests with real kills use."""
OLD_TREE = """
mkdir -p keep/deep doomed/deep moving left right
for name in replaced appended edited linked removed moved restricted keep/deep/f doomed/deep/f moving/f left/l right/r
do seq 20000 | sed "s|^|$name|" >$name; done
ln linked keep/twin
"""

# Every kind of step: add, replace, patch, remove, move, swap and attributes.
JOB = """
mkdir -p new/deep; seq 100000 >new/deep/f; ln -s deep new/link; echo added >keep/deep/added
echo new >replaced; echo more >>appended; echo new >linked
printf edit | dd of=edited bs=1 seek=5000 conv=notrunc status=none
rm -r removed doomed; mv moved keep/; mv moving new/; echo inside >new/moving/g
mv left swap; mv right left; mv swap right
chmod 600 restricted; echo 0 >.exitcode
"""
