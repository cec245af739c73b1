# As the manual allows them.
Sizes: 8x16
label: 007
scale: 2
verbose: yes
