"""A small simulation for GROMACS."""


def prepare_water(user, run_file, steps, **options):
    """Makes the input for a box of water, whose trajectory gets a frame every 100 steps."""
    user.sh(f"""
        printf '#include "oplsaa.ff/forcefield.itp"\\n#include "oplsaa.ff/spce.itp"\\n' >water.top
        printf '[ system ]\\nwater\\n[ molecules ]\\n' >>water.top
        printf '%s\\n' nsteps={steps} dt=0.001 nstxout-compressed=100 rcoulomb=0.8 rvdw=0.8 \\
            coulombtype=reaction-field tcoupl=v-rescale tc-grps=system tau-t=0.1 ref-t=300 >water.mdp
        gmx solvate -cs spc216 -box 2.2 -o water.gro -p water.top
        gmx grompp -f water.mdp -c water.gro -p water.top -o {run_file}""", **options)


def steps_of_frames(user, trajectory):
    frames = user.sh('gmx dump -f "$1" | grep -o "step= *[0-9]*"', trajectory).stdout.split("step=")[1:]
    return [int(frame) for frame in frames]
