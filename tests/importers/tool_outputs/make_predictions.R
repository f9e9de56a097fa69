# Generates the caret and tidymodels tables in predictions/, on synthetic data, with each library's
# ROC AUCs in predictions/r_aucs.csv. Run `Rscript make_predictions.R` here.
library(caret)
library(tidymodels)
set.seed(1)
samples <- data.frame(a = round(rnorm(60), 2), b = round(rnorm(60), 2))
samples$outcome <- factor(ifelse(2 * samples$a + rlogis(60) > 0.5, "yes", "no"), c("yes", "no"))
aucs <- NULL
save_predictions <- function(name, predictions, candidates, roc_aucs, ...) {
  write.csv(predictions, file.path("predictions", paste0(name, ".csv")), ...)
  aucs <<- rbind(aucs, data.frame(file = name, candidate = candidates, roc_auc = roc_aucs))
}

train_knn <- function(saved_predictions, method, ...) {
  control <- trainControl(method, 3, ..., classProbs = TRUE, summaryFunction = twoClassSummary,
                          savePredictions = saved_predictions)
  train(outcome ~ ., samples, method = "knn", metric = "ROC", trControl = control,
        tuneGrid = data.frame(k = c(3, 9)))
}
knn <- train_knn("all", "cv")
save_predictions("caret_grid", knn$pred, knn$results$k, knn$results$ROC)
knn <- train_knn("final", "repeatedcv", repeats = 2)
save_predictions("caret_repeated", knn$pred, "yes", max(knn$results$ROC), row.names = FALSE)

save_resamples <- function(name, result, get_candidates) {
  metrics <- collect_metrics(result)
  metrics <- metrics[metrics$.metric == "roc_auc", ]
  save_predictions(name, collect_predictions(result), get_candidates(metrics), metrics$mean,
                   row.names = FALSE)
}
control <- control_grid(save_pred = TRUE)
folds <- vfold_cv(samples, 3, strata = outcome)
repeated_folds <- vfold_cv(samples, 3, repeats = 2, strata = outcome)
save_resamples("tidymodels_repeated",
               fit_resamples(logistic_reg(), outcome ~ ., repeated_folds, control = control),
               function(metrics) ".pred_yes")
save_resamples("tidymodels_grid",
               tune_grid(decision_tree("classification", min_n = tune()), outcome ~ ., folds,
                         grid = data.frame(min_n = c(4, 20)), control = control),
               function(metrics) metrics$.config)
models <- list(glm = logistic_reg(), tree = decision_tree("classification"))
workflows <- workflow_map(workflow_set(list(base = outcome ~ .), models), "fit_resamples",
                          resamples = folds, control = control)
predictions <- collect_predictions(workflows)  # by default, without the folds
pooled_aucs <- roc_auc(group_by(predictions, wflow_id), outcome, .pred_yes)
save_predictions("tidymodels_workflows", predictions, pooled_aucs$wflow_id, pooled_aucs$.estimate,
                 row.names = FALSE)
predictions <- augment(fit(logistic_reg(), outcome ~ ., samples[1:20, ]), samples[21:60, ])
save_predictions("tidymodels_augment", predictions, ".pred_yes",
                 roc_auc(predictions, outcome, .pred_yes)$.estimate, row.names = FALSE)
write.csv(aucs, "predictions/r_aucs.csv", row.names = FALSE)
