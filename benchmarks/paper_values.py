"""What Yoon et al. report in "Lossy compression of statistical data using quantum annealer"."""

# The paper's figures, each as (vector data, axial-vector data). A code is the bits of its stages.
BINARY_CODE_Q2 = {
    (8,): (0.1115, 0.251),
    (16,): (0.0156, 0.1062),
    (8, 8): (0.0276, 0.1247),
    (24,): (0.00404, 0.0620),
    (32,): (0.00152, 0.0365),
    (16, 16): (0.00164, 0.0396),
    (48,): (0.00081, 0.0154),
    (24, 24): (0.00016, 0.0151),
    (64,): (0.00063, 0.0163),
    (32, 32): (0.000052, 0.0047),
}
PCA_Q2 = {1: (0.326, 0.501), 2: (0.1103, 0.2760), 3: (0.0356, 0.1803), 4: (0.00021, 0.1073)}
AUTOENCODER_Q2 = {
    1: (0.160, 0.250),
    2: (0.0243, 0.0822),
    3: (0.00454, 0.0419),
    4: (0.00019, 0.0256),
}
# By bits and bound on φ: the 2000Q, then simulated annealing.
HARDWARE_Q2 = {
    (8, None): ((0.104, 0.289), (0.104, 0.289)),
    (8, 1): ((0.099, 0.297), (0.099, 0.297)),
    (16, None): ((0.0124, 0.1117), (0.0120, 0.1101)),
    (16, 1): ((0.0192, 0.129), (0.0197, 0.135)),
    (32, None): ((0.0068, 0.1113), (0.0014, 0.0366)),
    (32, 1): ((0.0046, 0.090), (0.0033, 0.072)),
    (48, None): ((0.0066, 0.092), (0.0007, 0.0214)),
    (48, 1): ((0.0048, 0.0751), (0.0015, 0.0303)),
    (60, None): ((0.0099, 0.0962), (0.0007, 0.0175)),
    (60, 1): ((0.0025, 0.0886), (0.0006, 0.0221)),
}
# By bits and graph: the physical qubits, then the percentage of reads with whole chains.
CHAIN_STATISTICS = {
    (32, "chimera"): ((380, 350), (95, 50)),
    (32, "pegasus"): ((180, 150), (91, 38)),
    (60, "chimera"): ((1400, 1600), (63, 51)),
    (60, "pegasus"): ((600, 600), (73, 18)),
}
CHAIN_MULTIPLES = {"pegasus": 0.8, "chimera": 1.6}  # the paper's chain strengths, Section 3.4
IDEAL_ERROR = {2: lambda bits: 2.0 ** -(bits + 2), 1.5: lambda bits: 0.514 ** (bits + 1.01)}
