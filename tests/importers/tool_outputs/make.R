# Generates the caret, tidymodels and mlr3 tables in this directory. Run `Rscript make.R` here.
set.seed(1)
samples <- droplevels(iris[51:150, c(1, 2, 4, 5)])

library(caret)
folds <- createFolds(samples$Species, 5, returnTrain = TRUE)
train_model <- function(method, summary, metric, ...) {
  control <- trainControl("cv", index = folds, classProbs = TRUE, summaryFunction = summary,
                          returnResamp = "all")
  train(Species ~ ., samples, method = method, trControl = control, metric = metric, ...)
}
knn <- train_model("knn", twoClassSummary, "ROC", tuneGrid = data.frame(k = c(1, 9, 70)))
write.csv(knn$results, "caret.csv")
write.csv(knn$resample, "caret_resample.csv", row.names = FALSE)
other_models <- lapply(c(glm = "glm", tree = "rpart"), train_model, twoClassSummary, "ROC")
write.csv(resamples(other_models)$values, "caret_resamples.csv", row.names = FALSE)

library(tidymodels)
models <- list(glm = logistic_reg(), null = null_model("classification"),
               tree = decision_tree("classification", min_n = tune()))
splits <- vfold_cv(samples, 3, repeats = 2, strata = Species)
scores <- metric_set(roc_auc, yardstick::sens, yardstick::spec, mn_log_loss, kap)
workflows <- workflow_map(workflow_set(list(base = Species ~ .), models), resamples = splits,
                          metrics = scores, grid = 2, seed = 1)
write.csv(rank_results(workflows), "tidymodels_rank.csv", row.names = FALSE)
write.csv(collect_metrics(workflows, summarize = FALSE), "tidymodels_folds.csv", row.names = FALSE)
tuning_result <- tune_grid(models$tree, Species ~ ., splits, grid = data.frame(min_n = c(5, 90)),
                           metrics = scores)
write.csv(collect_metrics(tuning_result), "tidymodels_tune.csv")
write.csv(collect_metrics(tuning_result, type = "wide"), "tidymodels_wide.csv", row.names = FALSE)

library(mlr3)
library(mlr3learners)
learners <- lrns(c("classif.featureless", "classif.rpart", "classif.log_reg"), predict_type = "prob")
tasks <- list(as_task_classif(samples, "Species", id = "iris"), tsk("sonar"), tsk("german_credit"))
benchmark_result <- benchmark(benchmark_grid(tasks, learners, rsmp("cv", folds = 3)))
measures <- msrs(c("classif.ce", "classif.auc", "classif.bbrier", "time_train"))
drop_list_columns <- function(table) Filter(Negate(is.list), as.data.frame(table))
write.csv(drop_list_columns(benchmark_result$aggregate(measures)), "mlr3.csv", row.names = FALSE)
write.csv(drop_list_columns(benchmark_result$score(measures)), "mlr3_folds.csv", row.names = FALSE)
