# Writes seeded p-values and what qvalue and limma make of them.
# Run in this folder: Rscript make_r_values.R   (R 4.2.2, qvalue 2.30.0, limma 3.54.1)
library(qvalue)
library(limma)
set.seed(1)

two_sided <- function(n, pi0, shift) 2 * pnorm(-abs(rnorm(n) + shift * (runif(n) > pi0)))
sets <- list(
  typical = two_sided(800, 0.7, 2.5),
  strong = two_sided(400, 0.4, 4),
  uniform = runif(300),
  permutation = ceiling(two_sided(500, 0.75, 2) * 100) / 100,
  small = c(two_sided(39, 0.8, 3), 0.97)
)

methods <- list(
  storey = function(p) pi0est(p, lambda = 0.5)$pi0,
  smoother = function(p) pi0est(p)$pi0,
  smoother_log = function(p) pi0est(p, smooth.log.pi0 = TRUE)$pi0,
  smoother_df5 = function(p) pi0est(p, lambda = (0:9) / 10, smooth.df = 5)$pi0,
  smoother_fine = function(p) pi0est(p, lambda = (1:90) / 100)$pi0,
  bootstrap = function(p) pi0est(p, pi0.method = "bootstrap")$pi0,
  hist = function(p) propTrueNull(p, "hist"),
  mean = function(p) propTrueNull(p, "mean"),
  lfdr_mean = function(p) propTrueNull(p, "lfdr"),
  convex = function(p) convest(p)
)

digits <- function(table) {
  numeric <- sapply(table, is.numeric)
  table[numeric] <- lapply(table[numeric], sprintf, fmt = "%.17g")
  table
}
estimates <- data.frame(set = names(sets), sapply(methods, function(f) sapply(sets, f)))
write.csv(digits(estimates), "r_pi0.csv", row.names = FALSE, quote = FALSE)

per_value <- do.call(rbind, lapply(names(sets), function(name) {
  p <- sets[[name]]
  fit <- qvalue(p)
  data.frame(set = name, p = p, q = fit$qvalues, lfdr = fit$lfdr, pfdr = qvalue(p, pfdr = TRUE)$qvalues)
}))
write.csv(digits(per_value), gzfile("r_per_value.csv.gz"), row.names = FALSE, quote = FALSE)
