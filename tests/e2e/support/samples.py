"""Source trees for the tests of extract, cp and rm."""
import os

# Every kind of entry that an ordinary user can make, with awkward names, modes and times.
VARIED = r"""
mkdir -p tree/{sub/deeper,empty,locked,open} && cd tree
echo plain >plain; : >nothing; seq 100000 >sub/large; echo deep >sub/deeper/file
echo run >program; chmod 755 program; echo all >open/shared; chmod 666 open/shared; chmod 777 open
echo secret >secret; chmod 600 secret; echo fixed >locked/fixed; chmod 444 locked/fixed; chmod 555 locked
for name in 'a space' $'new\nline' $'\xff\xfe' 'back\slash' -dash 世界 $'e\xcc\x81' é "$(printf %0255d 7)"; do
  printf %s "$name" >"./$name"
done
ln plain sub/hard; ln -s ../plain sub/relative; ln -s /etc/hostname absolute; ln -s nowhere dangling; ln -s sub to-sub
mkfifo pipe
truncate -s 3M sparse; echo middle | dd of=sparse bs=1M seek=1 conv=notrunc status=none
age=0; find . -depth -print0 | while read -rd '' path; do touch -h -d @$((1500000000 + 2 * ++age)).25 "$path"; done
"""


def varied_tree(user, parent):
    user.sh(VARIED, cwd=parent)
    return parent / "tree"


def make_chain(top, depth, owner):
    """Makes top/dir/dir/.../leaf, however far past PATH_MAX."""
    here = os.open(top, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir("dir", dir_fd=here)
        below = os.open("dir", os.O_RDONLY, dir_fd=here)
        os.close(here)
        here = below
        os.fchown(here, owner.uid, owner.gid)
    with open(os.open("leaf", os.O_WRONLY | os.O_CREAT, 0o644, dir_fd=here), "w") as leaf:
        leaf.write("bottom")
    os.close(here)


def leaves(user, top):
    """The depth, name and size of each file, by a walk that copes with any depth."""
    return sorted(user.run("find", top, "-type", "f", "-printf", r"%d %f %s\n").stdout.splitlines())


def with_few_descriptors(user, *arguments, **options):
    return user.run("prlimit", "--nofile=64:64", "canny", *arguments, **options)
